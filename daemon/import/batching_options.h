// A stored program's "dynamic_batching" and "max_batch_size", as in Triton's model configuration.
#pragma once

#include "daemon/command/function.h"
#include "protocol/json_document.h"

#define BATCHING_KEYS "dynamic_batching", "max_batch_size"
enum { BATCHING_KEY_COUNT = 2 };

// From the document's root. It leaves the options alone if there are none.
Status batching_options_read(BatchingOptions *options, const JsonDocument *document);

// A tensor that a request writes out.
#pragma once

#include "daemon/command/inference.h"
#include "protocol/json_document.h"

// Sets the input's type, as far as it is stated, and its numbers, which stay in the document's
// text.
Status tensor_import(const JsonDocument *document, json_t *node, RequestInput *input);

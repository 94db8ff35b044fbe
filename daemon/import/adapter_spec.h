// The JSON that defines an adapter.
#pragma once

#include "daemon/command/adapter_spec.h"
#include "protocol/json_document.h"

// Whether a model's JSON is an adapter's, and not a program's.
bool defines_adapter(const JsonDocument *document);
// The spec borrows from the document. Free it whatever the result.
Status adapter_spec_import(AdapterSpec *spec, JsonDocument *document);

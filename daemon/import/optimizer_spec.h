// An optimizer's definition, or a change to one, from JSON.
#pragma once

#include "daemon/command/optimizer_spec.h"
#include "protocol/json_document.h"

// Its strings stay the document's. Free the spec whatever the result.
Status optimizer_spec_import(OptimizerSpec *spec, JsonDocument *document);

// A program's "steps" as a function.
#pragma once

#include "daemon/command/function.h"
#include "protocol/json_document.h"

// Fills an empty function, which then needs nothing of the document.
Status steps_import(Function *function, const JsonDocument *document, const json_t *steps,
                    NetworkFinder finder);

#pragma once

#include "daemon/store/stored_program.h"

// A stored program's metadata or an op's; with neither, `optimizer_step`'s.
void model_describe(Text *text, const char *name, const StoredProgram *stored, const Operator *op,
                    bool as_config);

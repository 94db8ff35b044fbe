// A stored program as JSON, for a checkpoint and for the log.
#pragma once

#include "daemon/store/stored_program.h"

#include <jansson.h>

// The members "definition" and "outputs", which are all that its function needs.
void program_print_function(Text *text, const StoredProgram *program);
// A whole object, with "name" and "holds" too.
void program_print(Text *text, const char *name, const StoredProgram *program);

// Destroy the function whatever the result.
Status program_read_function(json_t *record, Function **function);
// It holds its tensors, and is ready for the table. Discard it whatever the result.
Status program_read(Tenant *tenant, json_t *record, StoredProgram **program);

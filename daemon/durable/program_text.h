// A stored program as JSON, for a checkpoint and for the log.
#pragma once

#include "daemon/store/stored_program.h"

#include <jansson.h>

// The members "definition" and "outputs", which are all that its function needs.
void program_print_function(Text *text, const StoredProgram *program, const Function *function);
// Those, and what it holds.
void program_print(Text *text, const StoredProgram *program);

// Destroy the function whatever the result. The first is not sealed, and the second is.
Status program_import(const char *source, size_t size, NetworkFinder finder, Function **function);
Status program_read_function(json_t *record, NetworkFinder finder, Function **function);
// It holds its tensors and models, and is ready for the table. Discard it whatever the result.
Status program_read(Tenant *tenant, json_t *record, StoredProgram **program);

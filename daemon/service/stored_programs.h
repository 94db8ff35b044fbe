// Storing a program as a model, and deleting it.
#pragma once

#include "daemon/store/context.h"
#include "daemon/store/stored_program.h"

// Lets a definition be refused before it is read.
Status stored_check_put(const Context *context, const char *name, size_t definition_bytes);
// Takes the function, which `source` defines. It is refused unless a call could run as the tensors
// are now. On success the caller releases `*stored`.
Status stored_put(Context *context, const char *name, Function *function, const Text *source,
                  StoredProgram **stored);
// Says why no call could run. An optimizer that is missing is no reason, as a call may name
// another.
Status stored_check_ready(StoredProgram *program);
Status stored_delete(Context *context, const char *name);

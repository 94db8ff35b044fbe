// Storing a program as a model.
#pragma once

#include "daemon/service/model_edit.h"

// Lets a definition be refused before it is read.
Status stored_check_put(const Context *context, const char *name, size_t definition_bytes);
// Takes the function, which `source` defines. It is refused unless a call could run as the tensors
// are now. In place of a program that was published, another text becomes the next version.
Status stored_put(Context *context, const char *name, Function *function, const Text *source,
                  ModelView view);
Status stored_put_logged(Context *context, const char *name, StoredProgram *program,
                         const ModelTerms *logged);

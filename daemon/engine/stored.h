// Storing a program as a model, and deleting it.
#pragma once

#include "daemon/engine/model.h"
#include "daemon/store/stored_program.h"

// `text` is the definition. It is refused unless a call could run as the tensors are now.
// On success the caller releases `*stored`.
Status stored_put(Tenant *tenant, const Models *models, const char *name, const Text *text,
                  StoredProgram **stored);
Status stored_delete(Tenant *tenant, const Models *models, const char *name);

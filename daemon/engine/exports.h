// Gives a local process resident tensors themselves, by moving them into a block that it can open.
// Exporting again returns the same block, and releasing what is not exported is no error.
#pragma once

#include "daemon/store/tenant.h"

typedef enum { EXPORT_TENSOR, EXPORT_OPTIMIZER } ExportKind;

Status export_create(Tenant *tenant, ExportKind kind, const char *name, Text *reply);
Status export_release(Tenant *tenant, ExportKind kind, const char *name);

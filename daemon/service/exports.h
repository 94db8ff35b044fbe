// Gives a local process resident tensors themselves, by moving them into a block that it can open.
// Exporting again returns the same block, and releasing what is not exported is no error.
#pragma once

#include "daemon/store/context.h"
#include "daemon/store/resident.h"

typedef enum { EXPORT_TENSOR, EXPORT_OPTIMIZER } ExportKind;

// Is shown the exported tensors, while they are locked. Their buffers are parts of one block.
typedef struct {
    Text *text;
    void (*describe)(Text *text, ExportKind kind, Resident *const *tensors, size_t count);
} ExportView;

Status export_create(Context *context, ExportKind kind, const char *name, ExportView view);
Status export_release(Context *context, ExportKind kind, const char *name);

// Files of tensors. The path "-" is standard input or output.
#pragma once

#include "clients/cli/command.h"
#include "protocol/shape.h"

typedef struct {
    const void *bytes;
    size_t size;
} Piece;

Status read_file(const char *path, Text *text);
// With no path, to standard output.
Status write_file(const char *path, const Piece *pieces, size_t count);

bool has_suffix(const char *path, const char *suffix);
bool is_npy(const Text *file);

// These describe a tensor within the file, which they may rewrite. `stated` may be DATATYPE_NONE.
Status tensor_from_npy(Text *file, Datatype stated, TensordTensor *tensor);
// With no key, the file must hold one tensor.
Status tensor_from_safetensors(Text *file, const char *key, TensordTensor *tensor);

Shape shape_of(const TensordTensor *tensor);

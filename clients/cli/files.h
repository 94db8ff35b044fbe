// Files of tensors. The path "-" is standard input.
#pragma once

#include "clients/cli/command.h"
#include "protocol/safetensors.h"

// Says that `action` on that path failed, and errno's cause.
Status fail_system(const char *action, const char *path);

Status read_file(const char *path, Text *text);

bool has_suffix(const char *path, const char *suffix);
bool is_npy(const Text *file);

// These describe a tensor within the file, which they may rewrite. `stated` may be DATATYPE_NONE.
Status tensor_from_npy(Text *file, Datatype stated, TensordTensor *tensor);
// With no key, the file must hold one tensor.
Status tensor_from_safetensors(Text *file, const char *key, TensordTensor *tensor);

// For taking many tensors from one file, which outlives it.
typedef struct {
    Text head;
    SafetensorsHeader header; // with its entries in order of name
    const char *data;
} SafetensorsIndex;

// Close it whatever the result.
Status safetensors_index_open(SafetensorsIndex *index, const Text *file);
Status safetensors_index_find(const SafetensorsIndex *index, const char *key,
                              TensordTensor *tensor);
void safetensors_index_close(SafetensorsIndex *index);

Shape shape_of(const TensordTensor *tensor);

// What can be done to resident tensors. Each call is atomic, and holds no lock when it returns.
#pragma once

#include "daemon/store/context.h"
#include "daemon/store/resident.h"

// Asked under the tensor's lock; its failure is the call's. `version` is NULL if there is no such
// tensor. Zero is none.
typedef struct {
    Status (*check)(const void *data, const char *name, const Version *version);
    const void *data;
} Condition;

// A tensor as a call left or found it.
typedef struct {
    Contents contents; // only tensor_read() gives a buffer, which the caller releases
    Version version;
} TensorState;

// Lets an upload be refused before its body arrives. `contents` is NULL until its shape is known.
Status tensor_check_put(const Context *context, const char *name, Condition condition,
                        const Contents *contents);
// Lets the log have large contents while they arrive; see context_expect_data().
Status tensor_expect_put(Context *context, const char *name, const Contents *contents);
Status tensor_put(Context *context, const char *name, Condition condition, const Contents *contents,
                  Nanoseconds ttl, TensorState *state);

typedef struct {
    Datatype datatype;
    Shape shape;
    uint64_t element;
} Fill;

Status tensor_fill(Context *context, const char *name, Condition condition, const Fill *fill,
                   Nanoseconds ttl, TensorState *state);

Status tensor_read(const Context *context, const char *name, Condition condition,
                   TensorState *state);

typedef struct {
    size_t offset;
    size_t bytes;
    Buffer *staged; // NULL: only check that it could be applied
} Patch;

Status tensor_expect_patch(Context *context, const char *name, Buffer *staged);
Status tensor_patch(Context *context, const char *name, Condition condition, const Patch *patch,
                    TensorState *state);

// The condition is on the tensor that moves.
Status tensor_move(Context *context, const char *from, const char *to, Condition condition,
                   TensorState *state);
Status tensor_delete(Context *context, const char *name, Condition condition);

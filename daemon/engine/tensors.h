// What can be done to resident tensors. Each call is atomic, and holds no lock when it returns.
#pragma once

#include "daemon/store/resident.h"

// HTTP's If-Match and If-None-Match: "*", a list of ETags, or NULL.
typedef struct {
    const char *if_match;
    const char *if_none_match;
} Condition;

// A tensor as a call left or found it.
typedef struct {
    Contents contents; // only tensor_read() gives a buffer, which the caller releases
    ETag etag;
} TensorState;

bool etag_is_listed(const ETag *etag, const char *list);

// Lets an upload be refused before its body arrives. `contents` is NULL until its shape is known.
Status tensor_check_put(Tenant *tenant, const char *name, const Condition *condition,
                        const Contents *contents);
// Leaves a buffer in `contents` for the caller to release, whatever the result.
Status tensor_put(Tenant *tenant, const char *name, const Condition *condition, Contents *contents,
                  Nanoseconds ttl, TensorState *state);

Status tensor_read(Tenant *tenant, const char *name, const Condition *condition,
                   TensorState *state);

typedef struct {
    size_t offset;
    size_t bytes;
    const Buffer *staged; // NULL: only check that it could be applied
} Patch;

Status tensor_patch(Tenant *tenant, const char *name, const Condition *condition,
                    const Patch *patch, TensorState *state);

// The condition is on the tensor that moves.
Status tensor_move(Tenant *tenant, const char *from, const char *to, const Condition *condition,
                   TensorState *state);
Status tensor_delete(Tenant *tenant, const char *name, const Condition *condition);

// {"name", "datatype", "shape", "bytes"}, and an array of those.
void tensor_describe(Text *text, const char *name, const Contents *contents);
Status tensors_list(Tenant *tenant, const char *prefix, Text *text);

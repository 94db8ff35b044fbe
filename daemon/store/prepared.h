// A tenant's prepared tensors (graph/frozen.h). Each hangs on the buffers that it was made from, so
// all plans and versions that share those share it. It goes when one of them may change again.
#pragma once

#include "daemon/store/buffer.h"

typedef struct Prepared Prepared;

// A published version calls the first for each buffer that it takes, and the second before it lets
// go.
void buffer_freeze(Buffer *buffer);
void buffer_thaw(Buffer *buffer);

// Drops what was made from it. A later call makes that again.
void prepared_forget(Buffer *source);
// Drops the oldest that no call is using. False if there is none.
bool prepared_evict_one(Tenant *tenant);

// For each of the recipes, takes a reference or sets NULL. `inputs` are the frozen buffers that
// they name. Returns whether it found all.
bool prepared_find(Tenant *tenant, const Recipe *recipes, size_t count, Buffer *const *inputs,
                   Buffer **found);
// Takes a reference of its own.
Status prepared_add(const Recipe *recipe, Buffer *const *inputs, Buffer *prepared);

// Many tensors at once: those with a prefix, or an optimizer's state.
#pragma once

#include "daemon/graph/pool.h"
#include "daemon/store/context.h"
#include "daemon/store/resident.h"

// What a file of tensors holds. Zero but for the meter is an empty one.
typedef struct {
    Meter meter;
    NamedTensor *items;
    size_t count;
    const char **metadata; // NULL, or keys and values in turn and then NULL
    Pool strings;
} Collection;

// Copies the name, and takes over the buffer's reference whatever the result.
Status collection_add(Collection *collection, NamedTensor tensor);
// Copies them.
Status collection_set_metadata(Collection *collection, const char *const *pairs);
// NULL if it has none.
const char *collection_metadata(const Collection *collection, const char *key);
void collection_free(Collection *collection);

// Each is one moment's, with wide types first.
Status tensors_collect(const Context *context, const char *prefix, Collection *collection);
// Of one parameter, or with NULL of all.
Status optimizer_collect_state(const Context *context, const char *name, const char *param,
                               Collection *collection);

// Deletes all that start so, or none.
Status tensors_delete_all(Context *context, const char *prefix, size_t *count);

// The entry for any of the next three.
Entry collection_entry(const Collection *collection, EntryKind kind, const char *name);
// Stores every tensor or none.
Status tensors_put_all(Context *context, const Collection *collection);
// Replaces all of its state. A parameter that the collection leaves out starts again.
Status optimizer_put_state(Context *context, const char *name, const Collection *collection);
// Replaces the state of the parameters that the collection names, and leaves all else.
Status optimizer_patch_state(Context *context, const char *name, const Collection *collection);

// Everything that a tenant holds at one moment: the small things as JSON, and the tensors' bytes
// on loan, so that requests can go on while they are written.
#pragma once

#include "daemon/durable/archive.h"

typedef struct {
    size_t key; // where it starts in the snapshot's `keys`
    Tensor tensor;
    Buffer *loan;  // returned with this item; several items may lie in it before that
    bool is_whole; // the item is all of its loan, which can remember its place
    bool is_copy;  // of an exported tensor, which cannot be lent
    bool is_on_host;
    Place place;
} Item;

typedef struct {
    Backend *backend;
    bool has_exports;
    Text keys;
    Text description; // the members of its object in the manifest, but for "data"
    Item *items;
    size_t item_count;
} Snapshot;

// It waits for the tenant's writes in place, so the caller holds no other snapshot: one of those
// writes may be waiting for its memory. Free the snapshot whatever the result.
Status snapshot_take(Snapshot *snapshot, Archive *archive, Tenant *tenant);
// Gives the item's bytes back. It may be repeated.
void snapshot_release(const Snapshot *snapshot, Item *item);
void snapshot_free(Snapshot *snapshot);

static inline const char *item_key(const Snapshot *snapshot, const Item *item) {
    return snapshot->keys.data + item->key;
}

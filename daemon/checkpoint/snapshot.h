// Everything that the tenants hold at one moment: the small things as JSON, and the tensors' bytes
// on loan, so that requests can go on while they are written.
#pragma once

#include "daemon/checkpoint/archive.h"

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
    size_t item_end;
    size_t text_end; // of its members in `descriptions`
} TenantShare;

typedef struct {
    Backend *backend;
    Moment moment;
    Text keys;
    Text descriptions;
    Item *items;
    size_t item_count;
    TenantShare *tenants;
    size_t tenant_count;
} Snapshot;

// Free the snapshot whatever the result.
Status snapshot_take(Snapshot *snapshot, Archive *archive);
// Gives the item's bytes back. It may be repeated.
void snapshot_release(const Snapshot *snapshot, Item *item);
void snapshot_free(Snapshot *snapshot);

static inline const char *item_key(const Snapshot *snapshot, const Item *item) {
    return snapshot->keys.data + item->key;
}

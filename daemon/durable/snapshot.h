// Everything that a tenant holds at one moment: the small things as JSON, and the tensors' bytes
// on loan, so that requests can go on while they are written.
#pragma once

#include "daemon/durable/archive.h"

typedef struct {
    Backend *backend;
    Text description; // its object, up to where the member "data" goes
    Items items;
    Checkpoint checkpoint; // but for its index and its files
} Snapshot;

// It waits for the tenant's writes in place, so the caller holds no other snapshot: one of those
// writes may be waiting for its memory. STATUS_BUSY if that takes beyond the deadline. Free the
// snapshot whatever the result.
Status snapshot_take(Snapshot *snapshot, Archive *archive, Shelf *shelf, Nanoseconds deadline);
// Has the item stand for all of the buffer, which is lent to it.
void snapshot_borrow(Item *item, Buffer *buffer);
// Gives the item's bytes back. It may be repeated.
void snapshot_release(const Snapshot *snapshot, Item *item);
void snapshot_free(Snapshot *snapshot);

// As [key, two words of its fingerprint, time, ...], with the array left open.
void receipt_print_start(Text *text, const Receipt *receipt);

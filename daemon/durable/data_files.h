// Data files: sets of them, and how items are written to them.
#pragma once

#include "daemon/durable/directory.h"
#include "daemon/store/resident.h"

// A key in a data file is KIND/NAME, where NAME is a tensor's and KIND a state's or one of these.
#define KIND_TENSOR "tensor"
#define KIND_SUM "gradient_sum"
#define KIND_SKELETON "onnx" // NAME is the digest of its file
#define KIND_FROZEN "frozen" // what only versions have
#define KIND_LOGGED "logged" // data that only the log refers to
// In a data file's metadata.
#define OWNER_KEY "tenant"

typedef struct {
    uint64_t number;
    size_t bytes;      // of its tensors, and one more for each so that empty ones count
    size_t used_bytes; // of those that are still wanted
    // For one that records refer to: the end of the last, or UINT64_MAX while more may come.
    uint64_t logged_until;
} DataFile;

typedef struct {
    DataFile *items;
    size_t count;
} DataFiles;

Status data_files_add(DataFiles *files, DataFile file);
// Puts them in order of number, which a search needs, and drops repeats.
void data_files_sort(DataFiles *files);
DataFile *data_files_find(const DataFiles *files, uint64_t number);

uint64_t key_hash(const char *key);

// Bytes to be written.
typedef struct {
    size_t key; // where it starts in its list's `keys`
    Tensor tensor;
    bool is_on_host;
    Place place; // its file is 0 until it is written

    // For a snapshot.
    Buffer *loan;  // returned with this item; several items may lie in it before that
    bool is_whole; // the item is all of its loan, which can remember its place
    bool is_copy;  // of an exported tensor, which cannot be lent
} Item;

// Zero is an empty one.
typedef struct {
    Item *items;
    size_t count;
    Text keys;
} Items;

// The item is valid until the next is added.
Status items_add(Items *items, const char *kind, const char *name, Tensor tensor, Item **item);
// Appends a JSON array with [key, file, datatype, shape, checksum] for each.
void items_print(Text *text, const Items *items);
void items_free(Items *items);

static inline const char *item_key(const Items *items, const Item *item) {
    return items->keys.data + item->key;
}

typedef struct {
    int directory;
    _Atomic uint64_t *next_file;
    _Atomic uint64_t *written_bytes;
    Tenant *tenant;

    // Both may be NULL. The first waits until the items' first `wanted` bytes can be read, and
    // gives how many can.
    void *context;
    Status (*await)(void *context, size_t wanted, size_t *ready);
    void (*on_written)(void *context, Item *item);
} DataWriter;

// Writes and syncs the items that have no place yet. It adds each new file to `files`, even if it
// then fails. The caller syncs the directory.
Status items_write(const DataWriter *writer, Items *items, DataFiles *files);

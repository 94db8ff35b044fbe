// An open state directory: the log, and a checkpoint of each tenant.
//
// A tenant's checkpoint is of a moment of its own, and says at which position the log takes over.
// It is *staged* once its files are synced, and *published* once a manifest names it. A file is
// removed only after a manifest that does without it is on disk.
#pragma once

#include "daemon/durable/index.h"
#include "daemon/durable/wal.h"

typedef struct {
    Index index; // none if the tenant has never been saved
    DataFiles files;
    uint64_t position; // none of the tenant's records before this is needed
    bool has_exports;

    // How far the counts of these had got.
    uint64_t commits;
    uint64_t records;
    uint64_t deferred_changes;
    uint64_t freed_bytes;
} Checkpoint;

enum { KNOWN_SOURCES = 64 };

typedef struct Shelf Shelf;

// One tenant's part of the directory.
struct Shelf {
    Tenant *tenant;
    pthread_mutex_t saving;
    Checkpoint staged;    // changes under both `saving` and the archive's mutex
    Checkpoint published; // only its counts; under `publishing`
    Checkpoint awaiting;  // the same, of the manifest that is being written
    DataFiles attached;   // those that records refer to; under the archive's mutex
    atomic_bool is_owed;  // a checkpoint gave up waiting for its gate

    _Atomic uint64_t records; // rises before each is appended
    // A snapshot resets the next two, so that the log after it stands alone.
    atomic_bool has_warned;                  // the log says that a crash may lose something
    _Atomic uint64_t sources[KNOWN_SOURCES]; // the functions whose text it has
    Shelf *next;
};

typedef struct {
    int directory;
    Device *device;
    LanePool lane; // copies exported tensors, for which a snapshot cannot wait behind clients
    Wal wal;
    uint64_t epoch;
    _Atomic uint64_t next_file;
    _Atomic uint64_t written_bytes; // by checkpoints

    pthread_mutex_t publishing;
    pthread_mutex_t mutex; // guards the rest
    Shelf *shelves;
    FileId *garbage; // what the staged checkpoints do without
    size_t garbage_count;
    uint64_t stagings; // counts the changes that a manifest would show
    uint64_t published_stagings;
} Archive;

void archive_init(Archive *archive, Device *device);
void archive_close(Archive *archive);

Status archive_shelf(Archive *archive, Tenant *tenant, Shelf **shelf);
DataWriter archive_writer(Archive *archive, Tenant *tenant);

// Keeps files for records that are yet to come.
Status archive_attach(Archive *archive, Shelf *shelf, const DataFiles *files);
// Once the last of those ends at that position. With 0 there was none, and the files are removed.
void archive_detach(Archive *archive, Shelf *shelf, const DataFiles *files, uint64_t logged_until);

// At the start: removes the files that a crash left behind.
Status archive_sweep(Archive *archive);

// save.c. Stages a checkpoint, unless the tenant has not changed since the last. STATUS_BUSY: it
// had to wait beyond the deadline.
Status shelf_save(Archive *archive, Shelf *shelf, Nanoseconds deadline, bool is_last);
// publish.c. `*is_new` is false if the manifest already named all that is staged.
Status archive_publish(Archive *archive, bool *is_new);

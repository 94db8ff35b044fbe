// The data that a record refers to. A little goes into the record itself. More goes to data files
// of its own, before any lock is taken, and a checkpoint can then keep those as they are.
#pragma once

#include "daemon/durable/archive.h"
#include "daemon/store/journal.h"

struct Draft {
    Archive *archive;
    Shelf *shelf;
    Items items;
    DataFiles files;
    size_t file_bytes;
    Text bytes;            // of the items that are in no file
    uint64_t logged_until; // the end of the last record that has it
    bool is_finished;
    Outcome outcome;

    // A thread follows data that is still arriving.
    bool has_thread;
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t advanced;
    _Atomic size_t arrived;
    _Atomic size_t awaited;
    atomic_bool is_dropped;
};

// Gives NULL if the entry has no data, or if that is arriving and not worth following. The data
// outlives the draft, which is to be dropped whatever the result.
Status draft_begin(Archive *archive, Tenant *tenant, const Entry *entry, bool is_arriving,
                   Draft **begun);
void draft_advance(Draft *draft, size_t arrived_bytes);
// It may be repeated.
Status draft_finish(Draft *draft);
// Takes NULL.
void draft_drop(Draft *draft);

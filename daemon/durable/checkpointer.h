// Keeps every tenant's state in a directory: on request, on an interval and at the end.
#pragma once

#include "daemon/store/tenant.h"

typedef struct Checkpointer Checkpointer;

// The tenants, removed ones included. Each lasts until the checkpointer is closed.
typedef struct {
    void *context;
    // The first, after NULL; NULL after the last.
    Tenant *(*next)(void *context, const Tenant *previous);
    // Finds one, or adds it as a removed one. The name does not outlive the call.
    Status (*provide)(void *context, const char *name, Tenant **tenant);
} Roster;

typedef struct {
    double age_seconds; // of the moment that is on disk
    double last_duration_seconds;
    uint64_t unsaved_changes;
    uint64_t successes;
    uint64_t failures;
    uint64_t written_bytes;
} CheckpointFigures;

uint64_t random_epoch(void);

// Takes the directory for this process, creating it if need be, and settles the epoch. It is quick.
// Close the checkpointer whatever the result.
Status checkpointer_open(const char *path, Device *device, Roster roster,
                         Checkpointer **checkpointer);
// The last process's, if it lost nothing; otherwise a new one.
uint64_t checkpointer_epoch(const Checkpointer *checkpointer);

// Fills the tenants, which nobody uses meanwhile, and starts the interval (0: none). A failure
// leaves the directory as it was, and the tenants fit only to be destroyed.
Status checkpointer_restore(Checkpointer *checkpointer, Nanoseconds interval);

// Returns once every change that ended before the call is on disk.
Status checkpointer_save(Checkpointer *checkpointer);
// The last checkpoint, after transactions_stop(). It lets the next process keep the epoch.
Status checkpointer_finish(Checkpointer *checkpointer);

CheckpointFigures checkpointer_figures(Checkpointer *checkpointer);
// Takes NULL, and writes nothing.
void checkpointer_close(Checkpointer *checkpointer);

// Keeps every tenant's state in a directory. It restores them, gives their device its journal, and
// checkpoints them: on request, on an interval, when the log has grown, and at the end.
#pragma once

#include "daemon/durable/recovery.h"

typedef struct Checkpointer Checkpointer;

typedef struct {
    double age_seconds; // since all tenants were last found to be checkpointed
    double last_duration_seconds;
    uint64_t unsaved_changes;
    uint64_t successes;
    uint64_t failures;
    uint64_t written_bytes;
    uint64_t log_syncs;
    uint64_t log_written_bytes;
    double log_replay_seconds;
    bool log_has_failed;
} CheckpointFigures;

// Takes the directory for this process, creating it if need be, and settles the epoch. It is quick.
// Close the checkpointer whatever the result.
Status checkpointer_open(const char *path, Device *device, Roster roster, bool replays_anyway,
                         Checkpointer **checkpointer);
// The last process's, if it lost nothing; otherwise a new one.
uint64_t checkpointer_epoch(const Checkpointer *checkpointer);
// Until it is restored: whether it holds no state.
bool checkpointer_is_new(const Checkpointer *checkpointer);

// Fills the tenants, which nobody uses meanwhile, and starts the interval (0: none). If they cannot
// be read, the directory is as it was, and they are fit only to be destroyed.
Status checkpointer_restore(Checkpointer *checkpointer, Replayer replayer, Nanoseconds interval);

// Returns once a checkpoint has every change that ended before the call.
Status checkpointer_save(Checkpointer *checkpointer);
// The last checkpoint, after transactions_stop(). It leaves nothing to replay.
Status checkpointer_finish(Checkpointer *checkpointer);

CheckpointFigures checkpointer_figures(Checkpointer *checkpointer);
// Takes NULL, and writes nothing.
void checkpointer_close(Checkpointer *checkpointer);

#include "daemon/runtime/replay.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEAST_REPLAYED_LAUNCHES = 3, // with fewer, a recording saves nothing
    RUNS_BEFORE_RECORDING = 2,   // making one costs as much as several runs
    REPLAYS_PER_LANE = 8,        // the pool hands out a few addresses in turn
};

struct Replay {
    Replay *next; // used less recently
    uint64_t unmappings;
    uint64_t runs;
    Recording *recording;
    char *bases[];
};

static size_t bases_bytes(const Plan *plan) {
    return plan_base_count(plan) * sizeof(char *);
}

static void drop_recording(const Plan *plan, Replay *replay) {
    if (!replay->recording) return;
    cache_entry_refund(plan->entry, replay->recording->bytes);
    plan->backend->forget(plan->backend, replay->recording);
    replay->recording = NULL;
}

static Replay *create(const Plan *plan) {
    const size_t bytes = sizeof(Replay) + bases_bytes(plan);
    if (cache_entry_charge(plan->entry, bytes) != STATUS_OK) return NULL;
    Replay *replay = calloc(1, bytes);
    if (!replay) cache_entry_refund(plan->entry, bytes);
    return replay;
}

// Takes it off the list: the one for these bases, or else one to use for them.
static Replay *take(const Plan *plan, Replay **link, char *const *bases) {
    for (int count = 1; *link; link = &(*link)->next, count++) {
        Replay *replay = *link;
        if (count < REPLAYS_PER_LANE &&
            memcmp((const void *)replay->bases, (const void *)bases, bases_bytes(plan)) != 0)
            continue;
        *link = replay->next;
        return replay;
    }
    return create(plan);
}

// A failure costs only the recording.
static Recording *record(const Plan *plan, Lane *lane, Work work) {
    Recording *recording = plan->backend->record(lane, work);
    if (!recording || cache_entry_charge(plan->entry, recording->bytes) == STATUS_OK)
        return recording;
    plan->backend->forget(plan->backend, recording);
    return NULL;
}

Recording *replay_find(Plan *plan, Lane *lane, char *const *bases, Work work) {
    if (!plan->entry || plan->launch_count < LEAST_REPLAYED_LAUNCHES) return NULL;
    Replay **first = &plan->replays[lane->number];
    Replay *replay = take(plan, first, bases);
    if (!replay) return NULL;
    replay->next = *first;
    *first = replay;
    const uint64_t unmappings = backend_unmappings(plan->backend);
    if (replay->unmappings != unmappings ||
        memcmp((const void *)replay->bases, (const void *)bases, bases_bytes(plan)) != 0) {
        drop_recording(plan, replay);
        memcpy((void *)replay->bases, (const void *)bases, bases_bytes(plan));
        replay->unmappings = unmappings;
        replay->runs = 0;
    }
    if (replay->runs++ == RUNS_BEFORE_RECORDING) replay->recording = record(plan, lane, work);
    return replay->recording;
}

void replays_free(Plan *plan) {
    for (size_t lane = 0; lane < MAX_POOL_LANES; lane++) {
        for (Replay *replay = plan->replays[lane], *next = NULL; replay; replay = next) {
            next = replay->next;
            drop_recording(plan, replay);
            free(replay);
        }
    }
}

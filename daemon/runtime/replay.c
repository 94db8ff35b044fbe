#include "daemon/runtime/replay.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEAST_REPLAYED_LAUNCHES = 3, // with fewer, a recording saves nothing
    RUNS_BEFORE_RECORDING = 2,   // making one costs as much as several runs
    USUAL_REPLAYS = 8,           // for each lane: the pool hands out a few addresses in turn
    MOST_REPLAYS = 64,           // since a base's adapters take turns with one plan
    // In the lane's runs of the plan. After that, one beyond the usual may be replaced.
    LONGEST_DISUSE = 8 * MOST_REPLAYS,
};

struct Replay {
    Replay *next; // used less recently
    uint64_t unmappings;
    uint64_t runs;
    uint64_t last_use;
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
static Replay *take(const Plan *plan, Replay **link, char *const *bases, uint64_t now) {
    for (int count = 1; *link; link = &(*link)->next, count++) {
        Replay *replay = *link;
        const bool is_spare = count == MOST_REPLAYS ||
                              (count >= USUAL_REPLAYS && now - replay->last_use > LONGEST_DISUSE);
        if (!is_spare &&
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
    const uint64_t now = *first ? (*first)->last_use + 1 : 0;
    Replay *replay = take(plan, first, bases, now);
    if (!replay) return NULL;
    replay->last_use = now;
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

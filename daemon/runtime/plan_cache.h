// Finds the plan for a request in a cache, or makes it.
#pragma once

#include "daemon/runtime/plan.h"

typedef struct {
    _Atomic uint64_t made;
    _Atomic uint64_t reused;
    _Atomic uint64_t replays; // runs that were a recording: on a GPU, a CUDA graph
} PlanCounts;

// `*plan` is NULL or a plan from an earlier call, which stays if it still fits and is otherwise
// released.
Status plan_acquire(Cache *cache, PlanCounts *counts, const PlanRequest *request, Backend *backend,
                    Plan **plan);
// Takes NULL.
void plan_release(Plan *plan);

enum { SMALL_KEY_WORDS = 256 };

typedef struct {
    CacheKey key;
    uint64_t *large;
    uint64_t small[SMALL_KEY_WORDS];
} PlanKey;

// Close it only if this succeeds.
Status plan_key_open(PlanKey *key, const PlanRequest *request);
void plan_key_close(PlanKey *key);

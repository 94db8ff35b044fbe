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

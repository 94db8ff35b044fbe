// Finds the proof that a function's calls can be joined in a cache, or makes it.
#pragma once

#include "daemon/graph/join_proof.h"
#include "daemon/runtime/plan.h"

// In the request, the joined inputs have FREE_DIMENSION for their rows and their lengths.
// `openings` are as for join_proof_create(), and the same for each request of a graph that has any.
// The entry's item is a JoinProof, whose verdict may be a failure.
Status proof_acquire(Cache *cache, const PlanRequest *request, const JoinedInput *joined,
                     size_t joined_count, const Opening *openings, CacheEntry **entry);

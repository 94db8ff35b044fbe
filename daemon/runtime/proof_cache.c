#include "daemon/runtime/proof_cache.h"

#include "daemon/runtime/plan_cache.h"

#include <stdlib.h>

static void destroy_proof(void *proof) {
    join_proof_destroy(proof);
}

static Status make(Cache *cache, CacheKey key, const PlanRequest *request, Subject subject,
                   const Opening *openings, CacheEntry **entry) {
    ValueId *outputs = plan_request_values(request);
    if (!outputs) return fail_out_of_host_memory();
    subject.outputs = (Kept){outputs, request->output_count};
    JoinProof *proof = NULL;
    const Status status = join_proof_create(&subject, openings, &proof);
    free(outputs);
    TRY(status);
    return cache_add(cache, key,
                     (CacheItem){proof, destroy_proof, join_proof_bytes(proof), request->serial},
                     entry);
}

// No plan's key has a free dimension.
Status proof_acquire(Cache *cache, const PlanRequest *request, const JoinedInput *joined,
                     size_t joined_count, const Opening *openings, CacheEntry **entry) {
    PlanKey key;
    TRY(plan_key_open(&key, request));
    *entry = cache_find(cache, key.key);
    const Subject subject = {request->graph, request->inputs, request->input_count, joined,
                             joined_count};
    const Status status =
        *entry ? STATUS_OK : make(cache, key.key, request, subject, openings, entry);
    plan_key_close(&key);
    return status;
}

#include "daemon/runtime/plan_cache.h"

#include "daemon/runtime/guess.h"

#include <stdlib.h>

enum { WORDS_PER_INPUT = 3 + MAX_RANK, HEAD_WORDS = 4 };

static uint64_t *describe_input(uint64_t *word, const InputSpec *input) {
    const Shape *shape = &input->type.shape;
    *word++ = (uint64_t)input->type.datatype | (uint64_t)shape->rank << 8 |
              (uint64_t)input->numbers << 16 | (uint64_t)input->is_absent << 24 |
              (uint64_t)input->is_trained << 25 | (uint64_t)input->is_unshaped << 26 |
              (uint64_t)input->is_frozen << 27 | (uint64_t)input->objective << 32;
    *word++ = input->same_as;
    if (input->is_unshaped) *word++ = input->bytes;
    for (int i = 0; i < shape->rank; i++) *word++ = shape->dims[i];
    return word;
}

// The first word is 0, which no other kind of key begins with.
static CacheKey describe(uint64_t *words, const PlanRequest *request) {
    uint64_t *word = words;
    *word++ = 0;
    *word++ = request->serial;
    *word++ = request->objective_count | (uint64_t)(request->padded != NULL) << 32;
    *word++ = request->input_count;
    for (size_t i = 0; i < request->input_count; i++)
        word = describe_input(word, &request->inputs[i]);
    for (size_t i = 0; i < request->output_count; i++)
        *word++ = request->outputs[i].value | (uint64_t)request->outputs[i].keeping << 32;
    return (CacheKey){words, (size_t)(word - words) * sizeof *word};
}

static void destroy_plan(void *plan) {
    plan_destroy(plan);
}

// The literals may be much of it, so they are paid for before they are made.
static Status make(Cache *cache, CacheKey key, const PlanRequest *request, Backend *backend,
                   Plan **made) {
    Plan *plan = NULL;
    Status status = plan_create(request, backend, &plan);
    const size_t literal_bytes = status == STATUS_OK ? plan->layout.literal_bytes : 0;
    const size_t due = literal_bytes > UNCHARGED_ITEM_BYTES ? literal_bytes : 0;
    if (due > 0) status = cache->payer.charge(cache->payer.context, due);
    if (status == STATUS_OK) {
        status = plan_load_literals(plan);
        cache->payer.refund(cache->payer.context, due);
    }
    if (status != STATUS_OK) {
        plan_destroy(plan);
        return status;
    }
    plan_guess_cost(plan);
    const CacheItem item = {plan, destroy_plan, plan_bytes(plan), request->serial};
    TRY(cache_add(cache, key, item, &plan->entry));
    *made = plan;
    return STATUS_OK;
}

static Status find_or_make(Cache *cache, PlanCounts *counts, CacheKey key,
                           const PlanRequest *request, Backend *backend, Plan **plan) {
    if (*plan && cache_entry_has_key((*plan)->entry, key)) return STATUS_OK;
    plan_release(*plan);
    const CacheEntry *entry = cache_find(cache, key);
    *plan = entry ? cache_item(entry) : NULL;
    if (!entry) TRY(make(cache, key, request, backend, plan));
    atomic_fetch_add_explicit(entry ? &counts->reused : &counts->made, 1, memory_order_relaxed);
    return STATUS_OK;
}

Status plan_key_open(PlanKey *key, const PlanRequest *request) {
    const size_t most = HEAD_WORDS + request->input_count * WORDS_PER_INPUT + request->output_count;
    key->large = most > SMALL_KEY_WORDS ? malloc(most * sizeof *key->large) : NULL;
    if (most > SMALL_KEY_WORDS && !key->large) return fail_out_of_host_memory();
    key->key = describe(key->large ? key->large : key->small, request);
    return STATUS_OK;
}

void plan_key_close(PlanKey *key) {
    free(key->large);
}

Status plan_acquire(Cache *cache, PlanCounts *counts, const PlanRequest *request, Backend *backend,
                    Plan **plan) {
    PlanKey key;
    TRY(plan_key_open(&key, request));
    const Status status = find_or_make(cache, counts, key.key, request, backend, plan);
    plan_key_close(&key);
    return status;
}

void plan_release(Plan *plan) {
    if (plan) cache_release(plan->entry);
}

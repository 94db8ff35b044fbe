#include "daemon/job/preparing.h"

#include "daemon/runtime/execute.h"
#include "daemon/store/prepared.h"

#include <stdlib.h>

typedef struct {
    Job *job;
    bool *is_missing; // by recipe
    Plan *plan;
    Buffer **buffers; // of its outputs
    size_t buffer_count;
    Buffer *arena;
    char **bases;
} Preparation;

bool job_find_prepared(Job *job) {
    Binding *binding = &job->binding;
    const Plan *plan = job->plan;
    if (plan->recipe_count == 0) return true;
    for (size_t i = 0; i < binding->input_count; i++)
        binding->frozen[i] = binding->inputs[i].frozen ? binding->inputs[i].frozen->buffer : NULL;
    binding->prepared_count = plan->recipe_count;
    return prepared_find(job->context->tenant, plan->recipes, plan->recipe_count, binding->frozen,
                         binding->prepared);
}

void job_release_prepared(Job *job) {
    Binding *binding = &job->binding;
    while (binding->prepared_count > 0)
        buffer_release(binding->prepared[--binding->prepared_count]);
}

static Status give_memory(Preparation *preparation) {
    const Binding *binding = &preparation->job->binding;
    Tenant *tenant = preparation->job->context->tenant;
    const Layout *layout = &preparation->plan->layout;
    Buffer **buffers = preparation->buffers =
        (Buffer **)calloc(layout->buffer_count + 1, sizeof(Buffer *));
    char **bases = preparation->bases =
        (char **)calloc(plan_base_count(preparation->plan), sizeof(char *));
    if (!buffers || !bases) return fail_out_of_host_memory();
    for (size_t i = 0; i < layout->buffer_count; i++) {
        TRY(buffer_create(tenant, layout->buffer_sizes[i], &buffers[i]));
        preparation->buffer_count++;
        bases[layout->first_buffer_base + i] = buffers[i]->data;
    }
    TRY(buffer_create(tenant, layout->arena_bytes, &preparation->arena));
    bases[BASE_ARENA] = preparation->arena->data;
    for (size_t i = 0; i < binding->input_count; i++)
        if (binding->frozen[i]) bases[FIRST_INPUT_BASE + i] = binding->frozen[i]->data;
    return STATUS_OK;
}

// It is one pass over the weights, so it is not scheduled, any more than their upload was.
static Status compute(const Preparation *preparation) {
    Device *device = preparation->job->context->tenant->device;
    Lane *lane = lane_pool_lease(&device->utility);
    plan_queue(preparation->plan, lane, preparation->bases);
    const Status status = device->backend->finish(lane);
    lane_pool_return(&device->utility, lane);
    return status;
}

static Status prepare_missing(Preparation *preparation) {
    Job *job = preparation->job;
    const Plan *plan = job->plan;
    if (job_find_prepared(job)) return STATUS_OK;
    if (!preparation->is_missing) return fail_out_of_host_memory();
    for (size_t i = 0; i < plan->recipe_count; i++)
        preparation->is_missing[i] = !job->binding.prepared[i];
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the caller frees the flags
    TRY(plan_create_preparation(plan, preparation->is_missing, &preparation->plan));
    TRY(give_memory(preparation));
    TRY(compute(preparation));
    Buffer *const *made = preparation->buffers;
    for (size_t i = 0; i < plan->recipe_count; i++)
        if (preparation->is_missing[i])
            TRY(prepared_add(&plan->recipes[i], job->binding.frozen, *made++));
    return STATUS_OK;
}

// One call at a time, or each of a model's first callers would make a copy.
Status job_prepare(Job *job) {
    Tenant *tenant = job->context->tenant;
    if (job->plan->recipe_count == 0) return STATUS_OK;
    Preparation preparation = {job, calloc(job->plan->recipe_count, sizeof(bool))};
    pthread_mutex_lock(&tenant->preparing);
    const Status status = prepare_missing(&preparation);
    pthread_mutex_unlock(&tenant->preparing);
    job_release_prepared(job);
    for (size_t i = 0; i < preparation.buffer_count; i++) buffer_release(preparation.buffers[i]);
    buffer_release(preparation.arena);
    plan_destroy(preparation.plan);
    free(preparation.is_missing);
    free((void *)preparation.buffers);
    free((void *)preparation.bases);
    return status;
}

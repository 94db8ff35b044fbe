#include "daemon/job/model_locks.h"

static bool reads_working_weights(const Function *function) {
    for (size_t i = 0; i < function->use_count; i++)
        if (function->uses[i].version == WORKING_WEIGHTS) return true;
    return false;
}

Status job_claim_models(Job *job) {
    const Invocation *call = job->invocation;
    job->models.tenant = job->context->tenant;
    if (!call->linkage || job->models.tenant->device->is_restoring) return STATUS_OK;
    if (call->linkage->version > 0)
        return job_changes_state(job) ? model_claims_add(&job->models, call->model, ACCESS_READ)
                                      : STATUS_OK;
    return job_changes_state(job) || reads_working_weights(call->function)
               ? model_claims_add_uses(&job->models, call->function)
               : STATUS_OK;
}

#define fail_replaced()                                                                            \
    fail(STATUS_CONFLICT, "a model that it runs was replaced while the call was under way")

// A program's tensors are bound by name, so only an ONNX model's call can move to a newer version.
static Status link_version(const Job *job, Linkage *present) {
    const Invocation *call = job->invocation;
    const Model *model = ((const ModelSlot *)job->models.slots[0])->model;
    const bool may_move = call->wants_newest && !call->version->program;
    ModelVersion *version = NULL;
    TRY(model_find_version(model, call->model, may_move ? NEWEST_VERSION : call->linkage->version,
                           &version));
    const bool is_right = may_move ? version->function == call->function
                                   : version->linkage.stamp == call->linkage->stamp;
    return is_right ? linkage_copy(present, &version->linkage) : fail_replaced();
}

static Status link_steps(const Job *job, Linkage *present) {
    const Function *function = job->invocation->function;
    TRY(linkage_resolve(present, job->context->tenant, function, false));
    return linkage_fits(present, function) ? STATUS_OK : fail_replaced();
}

Status job_lock_models(Job *job, const Patience *patience) {
    if (job->models.count == 0) return STATUS_OK;
    TRY(model_claims_lock(&job->models, patience));
    Linkage *linkage = job->invocation->linkage;
    Linkage present = {0};
    const Status status = (linkage->version > 0 ? link_version : link_steps)(job, &present);
    if (status != STATUS_OK) {
        linkage_free(&present);
        model_claims_unlock(&job->models);
        return status;
    }
    linkage_free(linkage);
    *linkage = present;
    binding_link_models(&job->binding);
    return STATUS_OK;
}

// The executor.
#include "daemon/engine/program.h"

#include "daemon/store/changes.h"
#include "kernels/ops/scalar.h"

#include <stdlib.h>

static bool has_incoming_data(const Program *program) {
    for (size_t i = 0; i < program->value_count; i++)
        if (program->values[i].input) return true;
    return false;
}

Status program_open(Program *program, const Invocation *invocation, InferRequest *request) {
    TRY(program_decode(program, invocation, request));
    if (has_incoming_data(program)) TRY(program_check_ahead(program));
    return program_open_intake(program, invocation->binary_bytes);
}

static Status prepare_stores(Program *program) {
    Store *const end = program->stores + program->store_count;
    for (Store *store = program->stores; store < end; store++) {
        const Value *value = store->value;
        store->contents =
            (Contents){buffer_retain(value->buffer), value->tensor.datatype, value->tensor.shape};
        TRY(resident_prepare_commit(store->target, &store->contents));
    }
    return STATUS_OK;
}

static void commit_training(Program *program) {
    const Result *result = program->results;
    const Result *end = result + program->result_count;
    while (result < end && (result->value != program->loss || !result->bytes)) result++;
    const double loss =
        result < end ? load_double(result->bytes, result->value->tensor.datatype, 0) : 0;
    training_commit(&program->training, result < end ? &loss : NULL);
}

static Status compute(Program *program, Nanoseconds start) {
    Training *training = &program->training;
    if (training->optimizer) TRY(training_prepare(training));
    const Workspace workspace = device_lease(program->tenant->device);
    program->queued += clock_now() - start;
    Status status = program_place(program, workspace);
    if (status == STATUS_OK) status = program_launch(program, workspace);
    device_return(program->tenant->device, workspace);
    TRY(status);
    if (training->optimizer) commit_training(program);
    return prepare_stores(program);
}

static Status run_locked(Program *program, Nanoseconds start) {
    Tenant *tenant = program->tenant;
    TRY(program_check_locked(program));
    if (program->store_count == 0) return compute(program, start);
    Store *const end = program->stores + program->store_count;
    size_t new_names = 0;
    for (const Store *store = program->stores; store < end; store++)
        new_names += !store->target->slot.exists;
    TRY(tenant_reserve_tensors(tenant, new_names));
    const Status status = compute(program, start);
    registry_lock(&tenant->tensors);
    for (Store *store = program->stores; status == STATUS_OK && store < end; store++)
        resident_commit(tenant, store->target, &store->contents);
    tenant_end_reservation(tenant, new_names);
    registry_unlock(&tenant->tensors);
    return status;
}

// A copy of a resident tensor is good only while the locks are held.
static void drop_resident_copies(Program *program) {
    for (Value *value = program->values; value < program->values + program->value_count; value++) {
        if (!value->resident) continue;
        buffer_release(value->buffer);
        value->buffer = NULL;
    }
}

static Status attempt(Program *program) {
    Training *training = &program->training;
    const Nanoseconds start = clock_now();
    const bool changes = training->optimizer || program->store_count > 0;
    program_unplace(program);
    if (changes) TRY(change_begin());
    Status status = training->optimizer ? training_lock(training, &program->claims) : STATUS_OK;
    status = program_about_step(program, status, program->minimize_step);
    if (status == STATUS_OK) {
        claims_lock(&program->claims);
        status = run_locked(program, start);
        claims_unlock(&program->claims);
    }
    if (training->optimizer) training_unlock(training);
    drop_resident_copies(program);
    return changes ? change_end(status) : status;
}

static Status run_once(Program *program) {
    Nanoseconds deadline = 0;
    Status status = attempt(program);
    while (buffer_await_readers(status, &deadline)) status = attempt(program);
    return status;
}

static Status pause_between_runs(const Program *program) {
    if (program->training.optimizer) slot_yield(&program->training.optimizer->slot);
    for (size_t i = 0; i < program->claims.count; i++)
        slot_yield(&program->claims.items[i].resident->slot);
    return program->invocation->check_wanted(program->invocation->context);
}

static Status deliver_to_region(const Result *result) {
    const Status status = region_write(result->region, result->shared.offset,
                                       result->buffer ? result->buffer->data : result->bytes,
                                       tensor_bytes(&result->value->tensor), result->buffer);
    return status_about(status, "output", result->name);
}

Status program_run(Program *program) {
    TRY(program_finish_intake(program));
    for (; program->completed < program->repeat; program->completed++) {
        if (program->completed > 0) TRY(pause_between_runs(program));
        TRY(run_once(program));
    }
    for (size_t i = 0; i < program->result_count; i++)
        if (program->results[i].region) TRY(deliver_to_region(&program->results[i]));
    return STATUS_OK;
}

void program_close(Program *program) {
    upload_close(&program->upload);
    program_unplace(program);
    for (size_t i = 0; i < program->value_count; i++) {
        buffer_release(program->values[i].buffer);
        region_release(program->values[i].region);
    }
    for (size_t i = 0; i < program->result_count; i++) region_release(program->results[i].region);
    buffer_release(program->arena);
    buffer_release(program->update_scratch);
    text_free(&program->replay_key);
    if (program->charged > 0) tenant_refund_host(program->tenant, program->charged);
    training_close(&program->training);
    claims_free(&program->claims);
    free(program->values);
    free(program->steps);
    free(program->results);
    free(program->stores);
    free(program->parcel);
    free(program->arguments);
    free(program->constants);
    *program = (Program){0};
}

// The executor.
#include "daemon/engine/program.h"

#include <stdlib.h>
#include <string.h>

static bool has_incoming_data(const Program *program) {
    for (size_t i = 0; i < program->value_count; i++)
        if (program->values[i].input) return true;
    return false;
}

Status program_open(Program *program, const Invocation *invocation, InferRequest *request) {
    *program = (Program){.tenant = invocation->tenant, .claims.tenant = invocation->tenant};
    TRY(program_decode(program, invocation, request));
    if (has_incoming_data(program)) TRY(program_check(program, false));
    return program_open_intake(program, invocation->binary_bytes);
}

static void bind_ports(Call *call, const ModelPorts *ports, Value *const *values) {
    for (int i = 0; i < ports->count; i++)
        if (values[i]) model_port_tensor(&ports->items[i], call)->data = values[i]->tensor.data;
}

static void queue_steps(Program *program, Workspace workspace) {
    Lane *lane = workspace.lane;
    if (program->parcel_bytes > 0) {
        memcpy(staged_parcel(lane), program->parcel, program->parcel_bytes);
        lane->backend->copy(lane, workspace.memory, staged_parcel(lane), program->parcel_bytes);
    }
    for (lane->step = 0; lane->step < program->step_count; lane->step++) {
        Step *step = &program->steps[lane->step];
        bind_ports(&step->call, &step->model->inputs, step->inputs);
        bind_ports(&step->call, &step->model->outputs, step->outputs);
        op_launch(lane, &step->call);
    }
}

static void queue_results(const Program *program, Lane *lane) {
    for (size_t i = 0; i < program->result_count; i++) {
        const Result *result = &program->results[i];
        const Tensor *tensor = &result->value->tensor;
        if (result->copy_to && tensor_count(tensor) > 0)
            lane->backend->copy(lane, result->copy_to, tensor->data, tensor_bytes(tensor));
    }
}

static bool queue_update(Lane *lane, const Launch *launch) {
    if (launch->update.chunk_count > 0) lane->backend->update(lane, &launch->update);
    return launch->update.chunk_count > 0;
}

static Status finish(const Program *program, Lane *lane, const Launch *launch) {
    TRY(lane->backend->finish(lane));
    if (lane->fault == NO_FAULT) return STATUS_OK;
    const Fault fault = fault_from_word(lane->fault);
    if (fault.kind == FAULT_BAD_GRADIENT) return training_explain_fault(launch, fault);
    return op_explain_fault(program->steps[fault.step].model->op, fault);
}

static Status execute(Program *program, Workspace workspace) {
    Lane *lane = workspace.lane;
    Training *training = &program->training;
    TRY(program_place(program, workspace));
    queue_steps(program, workspace);
    // An update's tables stay in the lane's staging until it is finished.
    if (queue_update(lane, &training->sum)) TRY(finish(program, lane, &training->sum));
    const bool has_stepped = queue_update(lane, &training->step);
    queue_results(program, lane);
    TRY(finish(program, lane, &training->step));
    memcpy(program->returned, staged_results(lane), program->returned_bytes);
    if (has_stepped && training->has_grad_norm)
        training->grad_norm = *training->step.update.grad_norm;
    return STATUS_OK;
}

static Status commit_stores(Program *program) {
    Store *const end = program->stores + program->store_count;
    for (Store *store = program->stores; store < end; store++) {
        const Value *value = store->value;
        store->contents =
            (Contents){buffer_retain(value->buffer), value->tensor.datatype, value->tensor.shape};
        TRY(resident_prepare_commit(store->target, &store->contents));
    }
    registry_lock(&program->tenant->tensors);
    for (Store *store = program->stores; store < end; store++)
        resident_commit(program->tenant, store->target, &store->contents);
    registry_unlock(&program->tenant->tensors);
    return STATUS_OK;
}

static Status run_locked(Program *program, Nanoseconds start) {
    Training *training = &program->training;
    TRY(program_check(program, true));
    if (training->optimizer) TRY(training_prepare(training));
    const Workspace workspace = device_lease(program->tenant->device);
    program->queued = clock_now() - start;
    const Status status = execute(program, workspace);
    device_return(program->tenant->device, workspace);
    TRY(status);
    if (training->optimizer) training_commit(training);
    return program->store_count > 0 ? commit_stores(program) : STATUS_OK;
}

// A copy of a resident tensor is good only while the locks are held.
static void drop_resident_copies(Program *program) {
    for (Value *value = program->values; value < program->values + program->value_count; value++) {
        if (!value->resident) continue;
        buffer_release(value->buffer);
        value->buffer = NULL;
    }
}

static Status attempt(Program *program, Nanoseconds start) {
    Training *training = &program->training;
    Status status = training->optimizer ? training_lock(training, &program->claims) : STATUS_OK;
    if (status == STATUS_OK) {
        claims_lock(&program->claims);
        status = run_locked(program, start);
        claims_unlock(&program->claims);
    }
    if (training->optimizer) training_unlock(training);
    drop_resident_copies(program);
    return status;
}

static Status deliver_to_region(const Result *result) {
    const Status status = region_write(result->region, result->shared.offset,
                                       result->buffer ? result->buffer->data : result->bytes,
                                       tensor_bytes(&result->value->tensor), result->buffer);
    return status_about(status, "output", result->value->name);
}

Status program_run(Program *program) {
    TRY(program_finish_intake(program));
    const Nanoseconds start = clock_now();
    Nanoseconds deadline = 0;
    Status status = attempt(program, start);
    while (buffer_await_readers(status, &deadline)) status = attempt(program, start);
    TRY(status);
    for (size_t i = 0; i < program->result_count; i++)
        if (program->results[i].region) TRY(deliver_to_region(&program->results[i]));
    return STATUS_OK;
}

void program_close(Program *program) {
    upload_close(&program->upload);
    for (size_t i = 0; i < program->value_count; i++) {
        buffer_release(program->values[i].buffer);
        region_release(program->values[i].region);
    }
    for (size_t i = 0; i < program->result_count; i++) {
        buffer_release(program->results[i].buffer);
        region_release(program->results[i].region);
    }
    for (size_t i = 0; i < program->store_count; i++)
        buffer_release(program->stores[i].contents.buffer);
    buffer_release(program->scratch);
    training_close(&program->training);
    claims_free(&program->claims);
    free(program->values);
    free(program->steps);
    free(program->results);
    free(program->stores);
    free(program->parcel);
    free(program->returned);
    *program = (Program){0};
}

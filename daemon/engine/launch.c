// Queues a placed program on its lane, and waits for it.
#include "daemon/engine/program.h"

#include <string.h>

// With fewer, a graph saves nothing.
enum { LEAST_REPLAYED_STEPS = 3 };

static void queue_steps(Lane *lane, void *context) {
    const Program *program = context;
    for (const Step *step = program->steps; step < program->steps + program->step_count; step++) {
        lane->step = step->number;
        op_launch(lane, &step->call);
    }
}

static void describe_tensor(Text *key, const Tensor *tensor) {
    uint64_t words[MAX_RANK + 2] = {(uint64_t)tensor->shape.rank * DATATYPE_END + tensor->datatype,
                                    (uintptr_t)tensor->data};
    memcpy(words + 2, tensor->shape.dims, sizeof tensor->shape.dims);
    text_append(key, words,
                (tensor_is_present(tensor) ? 2 + (size_t)tensor->shape.rank : 1) * sizeof *words);
}

// All that a launch can depend on.
static void describe_step(Text *key, Step *step) {
    const Call *call = &step->call;
    const uint64_t words[] = {(uintptr_t)call->op, step->number, call->backward,
                              (uintptr_t)call->scratch};
    text_append(key, words, sizeof words);
    text_append(key, call->parameters, sizeof call->parameters);
    for (int i = 0; i < STEP_TENSORS; i++) describe_tensor(key, step_tensor(step, i));
}

// The update stays outside the graph, so rates and step counts never get into one.
static void queue_or_replay(Program *program, Lane *lane) {
    Text *key = &program->replay_key;
    const bool replays = lane->backend->replay && program->step_count >= LEAST_REPLAYED_STEPS;
    key->size = 0;
    for (size_t i = 0; replays && i < program->step_count; i++)
        describe_step(key, &program->steps[i]);
    if (replays && !key->failed)
        lane->backend->replay(lane, &(Replay){key->data, key->size, queue_steps, program});
    else
        queue_steps(lane, program);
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
    const Status status = fault.kind == FAULT_BAD_GRADIENT
                              ? training_explain_fault(launch, fault)
                              : op_explain_fault(program->steps[fault.step].call.op, fault);
    return program_about_step(program, status, fault.step);
}

Status program_launch(Program *program, Workspace workspace) {
    Lane *lane = workspace.lane;
    Training *training = &program->training;
    if (program->parcel_bytes > 0) {
        memcpy(staged_parcel(lane), program->parcel, program->parcel_bytes);
        lane->backend->copy(lane, workspace.memory, staged_parcel(lane), program->parcel_bytes);
    }
    queue_or_replay(program, lane);
    lane->step = program->minimize_step;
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

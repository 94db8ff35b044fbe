#include "daemon/job/batch.h"

#include "daemon/job/batch_data.h"
#include "daemon/job/batchable.h"
#include "daemon/job/check.h"

#include <stdlib.h>

// 2, 3, 4, 6, 8, 12, 16 and so on: a third of a batch at most is padding.
static size_t padded_size(size_t rows) {
    size_t size = 2;
    while (size + size / 2 < rows) size *= 2;
    return size >= rows ? size : size + size / 2;
}

// On a GPU short lengths cost less than plans do, and go by powers of two.
static size_t padded_length(const Batch *batch, size_t length) {
    size_t power = LEAST_PADDED_LENGTH;
    while (power < length) power *= 2;
    return power <= length_that_is_short(batch->context.tenant) ? power : padded_size(length);
}

static Status describe_request(Batch *batch, const BatchedCall *leader) {
    const Inference *own = leader->job->invocation->request;
    Inference *request = &batch->request;
    request->urgency = own->urgency;
    request->inputs = calloc(own->input_count, sizeof *request->inputs);
    request->outputs = calloc(own->output_count + 1, sizeof *request->outputs);
    if (!request->inputs || !request->outputs) return fail_out_of_host_memory();
    for (size_t i = 0; i < own->input_count; i++) {
        const Input *input = leader->feeds[i]->input;
        ValueType type = {input->type.datatype};
        TRY(shape_append(&type.shape, (int64_t)batch->padded_rows));
        for (int d = 1; d < input->type.shape.rank; d++)
            TRY(shape_append(&type.shape, (int64_t)input->type.shape.dims[d]));
        request->inputs[request->input_count++] = (RequestInput){
            input->name, SOURCE_BINARY, type, true, .binary_size = type_bytes(&type)};
    }
    for (size_t i = 0; i < own->output_count; i++)
        request->outputs[request->output_count++] = (RequestOutput){own->outputs[i].name};
    return STATUS_OK;
}

static Status set_length(Batch *batch, size_t length) {
    const JoinSurvey *survey = batch->invocation.function->survey;
    for (size_t i = 0; i < batch->request.input_count; i++) {
        RequestInput *input = &batch->request.inputs[i];
        const Shape own = input->type.shape;
        input->type.shape.rank = 1;
        for (int d = 1; d < own.rank; d++)
            TRY(shape_append(&input->type.shape,
                             (int64_t)(d == survey->inputs[i].length_axis ? length : own.dims[d])));
        input->binary_size = type_bytes(&input->type);
    }
    return STATUS_OK;
}

static Status prove(Batch *batch, const BatchedCall *leader, bool with_lengths) {
    cache_release(batch->proof);
    batch->proof = NULL;
    TRY(batchable_prove(&batch->job.binding, with_lengths, &batch->proof));
    JoinProof *proof = cache_item(batch->proof);
    TRY(outcome_report(&proof->verdict));
    for (BatchMember *member = leader->member.batch; member; member = member->next) {
        const Sizes sizes = {member->rows, with_lengths ? call_of(member)->length : 0};
        batch->misfit = join_proof_covers(proof, sizes) ? NULL : call_of(member);
        if (batch->misfit) return fail(STATUS_BAD_PROGRAM, "a call's own graph is unlike the rest");
    }
    return STATUS_OK;
}

static Status check_covers(const Batch *batch, size_t length) {
    if (join_proof_covers(cache_item(batch->proof), (Sizes){batch->padded_rows, length}))
        return STATUS_OK;
    return fail(STATUS_BAD_PROGRAM, "the batch's graph is unlike its calls'");
}

static Status prove_padded(Batch *batch, const BatchedCall *leader, size_t longest) {
    TRY(prove(batch, leader, true));
    const JoinProof *proof = batch->job.binding.padded = cache_item(batch->proof);
    size_t length =
        min_size(padded_length(batch, longest), max_size(proof->padding.longest, longest));
    if (check_covers(batch, length) != STATUS_OK) length = longest;
    TRY(set_length(batch, length));
    return check_covers(batch, length);
}

// Equal lengths need no padding, though the proof that allows it spares them one of their own.
static Status choose_proof(Batch *batch, const BatchedCall *leader) {
    size_t shortest = leader->length;
    size_t longest = leader->length;
    for (BatchMember *member = leader->member.batch; member; member = member->next) {
        shortest = min_size(shortest, call_of(member)->length);
        longest = max_size(longest, call_of(member)->length);
    }
    TRY(check_inputs(&batch->job.binding, &batch->job.trainings, false));
    if (shortest < longest) return prove_padded(batch, leader, longest);
    if (longest > 0 && prove(batch, leader, true) == STATUS_OK &&
        check_covers(batch, longest) == STATUS_OK)
        return STATUS_OK;
    TRY(prove(batch, leader, false));
    return check_covers(batch, 0);
}

Status batch_open(Batch *batch, const BatchedCall *leader, size_t most_rows) {
    for (BatchMember *member = leader->member.batch; member; member = member->next) {
        call_of(member)->first_row = batch->rows;
        batch->rows += member->rows;
    }
    batch->padded_rows = min_size(padded_size(batch->rows), most_rows);
    TRY(describe_request(batch, leader));
    batch->invocation = *leader->job->invocation;
    batch->invocation.request = &batch->request;
    // Each member's session is charged its own part.
    batch->context = *leader->job->context;
    batch->context.session = NULL;
    TRY(job_bind(&batch->job, &batch->context, &batch->invocation));
    TRY(choose_proof(batch, leader));
    TRY(job_open_bound(&batch->job, UNKNOWN_SIZE));
    return batch_join_inputs(batch, leader);
}

// Once a program is deleted its tensors may change, and the run may then have had another graph.
Status batch_run(Batch *batch) {
    job_run(&batch->job);
    TRY(outcome_report(&batch->job.outcome));
    const Binding *binding = &batch->job.binding;
    const Subject *proved = &((const JoinProof *)cache_item(batch->proof))->outline.subject;
    for (size_t i = 0; i < binding->input_count; i++) {
        const ValueType *type = &binding->specs[i].type;
        if (binding->inputs[i].resident &&
            (type->datatype != proved->inputs[i].type.datatype ||
             !shape_equal(&type->shape, &proved->inputs[i].type.shape)))
            return fail(STATUS_CONFLICT, "its tensors have changed");
    }
    return STATUS_OK;
}

// The tensor whose elements a fault's index counts: the node's indices, or else its first input.
static const Shape *faulty_shape(const Graph *graph, const Node *node) {
    size_t input = 0;
    for (size_t i = 0; node->op->inputs.count > 0 && i < node->input_count; i++) {
        const PortKind kind = port_at(&node->op->inputs, i)->port.kind;
        if (kind == PORT_INDEX || kind == PORT_TARGET) input = i;
    }
    return &graph_type(graph, node->input_count > 0 ? node->inputs[input] : NO_VALUE)->shape;
}

// It takes the rows to be that tensor's dimension 0, as they nearly always are.
BatchedCall *batch_suspect(const Batch *batch, const BatchedCall *leader) {
    if (batch->misfit) return batch->misfit;
    if (!batch->job.plan || batch->job.fault == NO_FAULT) return NULL;
    const Graph *graph = &batch->job.plan->graph;
    const Fault fault = fault_from_word(batch->job.fault);
    const size_t count = shape_count(faulty_shape(graph, &graph->nodes[fault.position]));
    const size_t row = fault.index / max_size(count / batch->padded_rows, 1);
    for (BatchMember *member = leader->member.batch; member; member = member->next)
        if (row - call_of(member)->first_row < member->rows) return call_of(member);
    return NULL;
}

void batch_close(Batch *batch) {
    job_close(&batch->job);
    cache_release(batch->proof);
    inference_free(&batch->request);
}

#include "daemon/job/batch.h"

#include "daemon/job/batchable.h"

#include <stdlib.h>

// 2, 3, 4, 6, 8, 12, 16 and so on: a third of a batch at most is padding.
static size_t padded_size(size_t rows) {
    size_t size = 2;
    while (size + size / 2 < rows) size *= 2;
    return size >= rows ? size : size + size / 2;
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

// The members' data for one input, and then more of it as padding.
typedef struct {
    BatchMember *first;
    BatchMember *member;
    size_t input;
    size_t remaining;
    const char *data;
    size_t bytes;
} Pieces;

static bool next_piece(Pieces *pieces) {
    pieces->member = pieces->member && pieces->member->next ? pieces->member->next : pieces->first;
    const BatchedCall *call = call_of(pieces->member);
    const Feed *feed = call->feeds[pieces->input];
    pieces->data = feed_address(feed, call->job->feeds.packed);
    pieces->bytes = min_size(type_bytes(&feed->input->type), pieces->remaining);
    pieces->remaining -= pieces->bytes;
    return pieces->bytes > 0;
}

static Status join_on_device(Feeds *feeds, Pieces pieces) {
    Device *device = feeds->tenant->device;
    char *to = feed_address(&feeds->items[pieces.input], feeds->packed);
    Lane *lane = lane_pool_lease(&device->utility);
    for (; next_piece(&pieces); to += pieces.bytes)
        device->backend->copy(lane, to, pieces.data, pieces.bytes);
    const Status status = device->backend->finish(lane);
    lane_pool_return(&device->utility, lane);
    return status == STATUS_OK ? feeds_skip(feeds) : status;
}

static Status join_input(Batch *batch, const BatchedCall *leader, size_t input) {
    Feeds *feeds = &batch->job.feeds;
    Pieces pieces = {leader->member.batch, .input = input,
                     .remaining = batch->request.inputs[input].binary_size};
    for (BatchMember *member = pieces.first; member; member = member->next)
        if (!call_of(member)->feeds[input]->is_packed) return join_on_device(feeds, pieces);
    while (next_piece(&pieces)) TRY(feeds_write(feeds, pieces.data, pieces.bytes));
    return STATUS_OK;
}

// The proof when the program was stored had symbols for lengths, and let pass what they left open.
static Status check_plan(const Job *job) {
    if (job->plan->has_independent_rows) return STATUS_OK;
    TRY(batchable_check_rows(&job->binding, NULL));
    job->plan->has_independent_rows = true;
    return STATUS_OK;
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
    TRY(job_open(&batch->job, &batch->context, &batch->invocation, UNKNOWN_SIZE));
    TRY(check_plan(&batch->job));
    for (size_t i = 0; i < batch->request.input_count; i++) TRY(join_input(batch, leader, i));
    return STATUS_OK;
}

// Once a program is deleted its tensors may change, and the run may then have had another plan.
Status batch_run(Batch *batch) {
    job_run(&batch->job);
    TRY(outcome_report(&batch->job.outcome));
    return check_plan(&batch->job);
}

static size_t row_bytes(const Batch *batch, const Result *whole) {
    return type_bytes(&whole->type) / batch->padded_rows;
}

// A small part comes to the host, in one copy for all. A large one is sent from the batch's buffer.
static bool stays_on_device(const Batch *batch, const Result *whole, size_t most_rows) {
    return whole->buffer &&
           row_bytes(batch, whole) * most_rows > STAGED_OUTPUT_BYTES / batch->job.results.count;
}

static Status lay_out_results(const Batch *batch, const BatchedCall *call, size_t most_rows) {
    Results *results = &call->job->results;
    size_t staged = 0;
    results_clear(results);
    for (size_t i = 0; i < results->count; i++) {
        const Result *whole = &batch->job.results.items[i];
        Result *part = &results->items[i];
        ValueType type = whole->type;
        type.shape.dims[0] = type.shape.dims[0] / batch->padded_rows * call->member.rows;
        TRY(result_set_type(part, &type));
        if (stays_on_device(batch, whole, most_rows)) {
            part->buffer = buffer_retain(whole->buffer);
            part->buffer_offset = call->first_row * row_bytes(batch, whole);
        } else {
            part->staged_offset = staged;
            staged += packed_bytes(type_bytes(&type));
        }
    }
    return results_expect_staged(results, staged);
}

// `bytes` are those of the output from `offset` on.
static void spread(const Batch *batch, const BatchedCall *leader, size_t output, size_t offset,
                   const char *bytes, size_t count) {
    const size_t row = row_bytes(batch, &batch->job.results.items[output]);
    for (BatchMember *member = leader->member.batch; member; member = member->next) {
        const Job *job = call_of(member)->job;
        const size_t start = call_of(member)->first_row * row;
        const size_t from = max_size(start, offset);
        const size_t to = min_size(start + member->rows * row, offset + count);
        if (job->outcome.status == STATUS_OK && from < to)
            memcpy(job->results.staged + job->results.items[output].staged_offset + from - start,
                   bytes + from - offset, to - from);
    }
}

static Status download_and_spread(const Batch *batch, const BatchedCall *leader, size_t output) {
    const Result *whole = &batch->job.results.items[output];
    const size_t size = batch->rows * row_bytes(batch, whole);
    Download download;
    Status status =
        download_open(&download, batch->job.context->tenant->device, whole->buffer->data, size);
    for (size_t offset = 0, count = 0; status == STATUS_OK && offset < size; offset += count) {
        const char *bytes = NULL;
        status = download_next(&download, &bytes, &count);
        if (status == STATUS_OK) spread(batch, leader, output, offset, bytes, count);
    }
    download_close(&download);
    return status;
}

Status batch_share_results(const Batch *batch, const BatchedCall *leader) {
    size_t most_rows = 0;
    for (BatchMember *member = leader->member.batch; member; member = member->next)
        most_rows = max_size(most_rows, member->rows);
    for (BatchMember *member = leader->member.batch; member; member = member->next)
        outcome_capture(&call_of(member)->job->outcome,
                        lay_out_results(batch, call_of(member), most_rows));
    for (size_t i = 0; i < batch->job.results.count; i++) {
        const Result *whole = &batch->job.results.items[i];
        if (!whole->buffer)
            spread(batch, leader, i, 0, whole->bytes, type_bytes(&whole->type));
        else if (!stays_on_device(batch, whole, most_rows))
            TRY(download_and_spread(batch, leader, i));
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
    inference_free(&batch->request);
}

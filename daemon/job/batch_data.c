#include "daemon/job/batch_data.h"

#include "daemon/graph/join_proof.h"
#include "daemon/job/byte_runs.h"
#include "kernels/elementwise.h"

// One of the batch's inputs, while it is filled from start to end.
typedef struct {
    Feeds *feeds;
    char *data;
    size_t filled;
    Lane *lane; // if a member's data is on the device
} Filling;

static Status fill_to(Filling *filling, size_t offset) {
    static const char zeros[4096];
    for (size_t count = 0; !filling->lane && filling->filled < offset; filling->filled += count) {
        count = min_size(offset - filling->filled, sizeof zeros);
        TRY(feeds_write(filling->feeds, zeros, count));
    }
    return STATUS_OK;
}

static Status fill_rows(Filling *filling, const Runs *runs, const char *from) {
    for (size_t i = 0; i < runs->count; i++, from += runs->bytes) {
        const size_t offset = run_offset(runs, i);
        TRY(fill_to(filling, offset));
        if (filling->lane)
            filling->lane->backend->copy(filling->lane, filling->data + offset, from, runs->bytes);
        else
            TRY(feeds_write(filling->feeds, from, runs->bytes));
        filling->filled = offset + runs->bytes;
    }
    return fill_to(filling, runs->end);
}

// After the last member, it goes on with the first.
static Status fill(Filling *filling, const Batch *batch, const BatchedCall *leader, size_t input) {
    BatchMember *member = leader->member.batch;
    for (size_t row = 0; row < batch->padded_rows;) {
        const BatchedCall *call = call_of(member);
        const Feed *feed = call->feeds[input];
        Shape part = feed->input->type.shape;
        part.dims[0] = min_size(member->rows, batch->padded_rows - row);
        const Runs runs = runs_within(&batch->request.inputs[input].type, &part, row);
        TRY(fill_rows(filling, &runs, feed_address(feed, call->job->feeds.packed)));
        row += part.dims[0];
        member = member->next ? member->next : leader->member.batch;
    }
    return STATUS_OK;
}

static Status fill_on_device(Filling *filling, const Batch *batch, const BatchedCall *leader,
                             size_t input) {
    Device *device = filling->feeds->tenant->device;
    const ValueType *type = &batch->request.inputs[input].type;
    Lane *lane = filling->lane = lane_pool_lease(&device->utility);
    if (batch->job.binding.padded && filling->feeds->items[input].is_packed)
        memset(filling->data, 0, type_bytes(type));
    else if (batch->job.binding.padded)
        device->backend->fill(lane, &(Tensor){filling->data, type->datatype, type->shape},
                              &(uint64_t){0});
    const Status filled = fill(filling, batch, leader, input);
    const Status status = device->backend->finish(lane);
    lane_pool_return(&device->utility, lane);
    TRY(status);
    TRY(filled);
    return feeds_skip(filling->feeds);
}

Status batch_join_inputs(Batch *batch, const BatchedCall *leader) {
    Feeds *feeds = &batch->job.feeds;
    for (size_t i = 0; i < batch->request.input_count; i++) {
        Filling filling = {feeds, feed_address(&feeds->items[i], feeds->packed)};
        bool is_on_host = true;
        for (BatchMember *member = leader->member.batch; member; member = member->next)
            is_on_host &= call_of(member)->feeds[i]->is_packed;
        TRY((is_on_host ? fill : fill_on_device)(&filling, batch, leader, i));
    }
    return STATUS_OK;
}

static size_t row_bytes(const Batch *batch, const Result *whole) {
    return type_bytes(&whole->type) / batch->padded_rows;
}

// A small part comes to the host, in one copy for all. A large one is sent from the device.
static bool stays_on_device(const Batch *batch, const Result *whole, size_t most_rows) {
    return whole->buffer &&
           row_bytes(batch, whole) * most_rows > STAGED_OUTPUT_BYTES / batch->job.results.count;
}

static ValueType own_type(const Batch *batch, const BatchedCall *call, const Result *whole) {
    const JoinProof *padded = batch->job.binding.padded;
    const unsigned length_axes = padded ? padded->length_axes[whole->returned->output] : 0;
    ValueType type = whole->type;
    type.shape.dims[0] = type.shape.dims[0] / batch->padded_rows * call->member.rows;
    for (int d = 1; d < type.shape.rank; d++)
        if (length_axes >> d & 1) type.shape.dims[d] = call->length;
    return type;
}

static Runs own_runs(const Batch *batch, const BatchedCall *call, const Result *whole,
                     const Result *part) {
    return runs_within(&whole->type, &part->type.shape,
                       whole->type.shape.dims[0] / batch->padded_rows * call->first_row);
}

// What is not in one piece gets a buffer of its own.
static Status lend_or_cut(Tenant *tenant, const Result *whole, const Runs *runs, Result *part) {
    if (runs->count == 1) {
        part->buffer = buffer_retain(whole->buffer);
        part->buffer_offset = runs->start;
        return STATUS_OK;
    }
    const Shape *shape = &part->type.shape;
    TRY(buffer_create(tenant, type_bytes(&part->type), &part->buffer));
    const Tensor to = {part->buffer->data, part->type.datatype, *shape};
    const Tensor from = {whole->buffer->data + runs->start, to.datatype, whole->type.shape};
    Lane *own = lane_pool_lease(&tenant->device->utility);
    elementwise_launch(
        own, &(Elementwise){
                 ELEMENT_COPY, *shape, map_operand(&to, shape), {map_operand(&from, &from.shape)}});
    const Status status = own->backend->finish(own);
    lane_pool_return(&tenant->device->utility, own);
    return status;
}

static Status lay_out_results(const Batch *batch, const BatchedCall *call, size_t most_rows) {
    Results *results = &call->job->results;
    size_t staged = 0;
    results_clear(results);
    for (size_t i = 0; i < results->count; i++) {
        const Result *whole = &batch->job.results.items[i];
        Result *part = &results->items[i];
        const ValueType type = own_type(batch, call, whole);
        TRY(result_set_type(part, &type));
        if (stays_on_device(batch, whole, most_rows)) {
            const Runs runs = own_runs(batch, call, whole, part);
            TRY(lend_or_cut(batch->context.tenant, whole, &runs, part));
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
    for (BatchMember *member = leader->member.batch; member; member = member->next) {
        const Job *job = call_of(member)->job;
        if (job->outcome.status != STATUS_OK) continue;
        const Result *part = &job->results.items[output];
        const Runs runs = own_runs(batch, call_of(member), &batch->job.results.items[output], part);
        if (runs.end <= offset || runs.start >= offset + count) continue;
        char *own = job->results.staged + part->staged_offset;
        for (size_t i = 0; i < runs.count; i++, own += runs.bytes) {
            const size_t start = run_offset(&runs, i);
            const size_t from = max_size(start, offset);
            const size_t to = min_size(start + runs.bytes, offset + count);
            if (from < to) memcpy(own + from - start, bytes + from - offset, to - from);
        }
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

#include "daemon/engine/exports.h"

#include "daemon/engine/regions.h"
#include "daemon/store/changes.h"
#include "daemon/store/claims.h"
#include "daemon/store/optimizer.h"
#include "protocol/base64.h"
#include "protocol/tensor_json.h"

#include <stdlib.h>

typedef struct {
    Resident *tensor;
    Buffer *buffer; // the one that it moves to, and afterwards the one that it left
} Member;

typedef struct {
    Tenant *tenant;
    Optimizer *optimizer; // locked; NULL for a single tensor
    Claims claims;
    Member *members;
    size_t count;
    Buffer *block;
    Text *reply;
} Export;

static Status gather(Export *job, ExportKind kind, const char *name) {
    size_t count = 1;
    if (kind == EXPORT_OPTIMIZER) {
        TRY(optimizer_open(job->tenant, name, &job->optimizer));
        TRY(optimizer_check_exists(job->optimizer));
        count = job->optimizer->definition.trainee_count;
    }
    job->members = calloc(count, sizeof *job->members);
    if (!job->members) return fail_out_of_host_memory();
    for (; job->count < count; job->count++) {
        if (job->optimizer)
            name = job->optimizer->definition.trainees[job->count].tensor->slot.name;
        TRY(claims_add(&job->claims, name, ACCESS_WRITE, &job->members[job->count].tensor));
    }
    return STATUS_OK;
}

static Status with_members(Export job, ExportKind kind, const char *name,
                           Status (*action)(Export *job)) {
    TRY(regions_check_gpu(job.tenant));
    TRY(change_begin());
    job.claims.tenant = job.tenant;
    Status status = gather(&job, kind, name);
    if (status == STATUS_OK) {
        claims_lock(&job.claims);
        status = resident_check_exists(job.members[0].tensor);
        if (status == STATUS_OK) status = action(&job);
        claims_unlock(&job.claims);
    }
    if (job.optimizer) slot_close(&job.optimizer->slot);
    change_end(status);
    // Freeing a block waits for the whole device, so no lock is held for it.
    for (size_t i = 0; i < job.count; i++) buffer_release(job.members[i].buffer);
    buffer_release(job.block);
    claims_free(&job.claims);
    free(job.members);
    return status;
}

static Buffer *present_buffer(const Export *job, size_t index) {
    return job->members[index].tensor->contents.buffer;
}

static void commit(Export *job, bool exported) {
    registry_lock(&job->tenant->tensors);
    for (Member *member = job->members; member < job->members + job->count; member++) {
        Resident *tensor = member->tensor;
        if (tensor->exported != exported) resident_mark_written(tensor);
        tensor->exported = exported;
        if (!member->buffer) continue;
        Buffer *former = tensor->contents.buffer;
        tensor->contents.buffer = member->buffer;
        member->buffer = former;
    }
    registry_unlock(&job->tenant->tensors);
}

static Status move_into_block(Export *job) {
    size_t bytes = 0;
    for (size_t i = 0; i < job->count; i++)
        bytes += round_up(max_size(present_buffer(job, i)->bytes, 1), DEVICE_ALIGNMENT);
    TRY(buffer_create_block(job->tenant, bytes, &job->block));
    for (size_t i = 0, offset = 0; i < job->count; i++) {
        const Buffer *from = present_buffer(job, i);
        Buffer **to = &job->members[i].buffer;
        TRY(buffer_create_part(job->block, offset, from->bytes, to));
        TRY(device_copy(job->tenant->device, (*to)->data, from->data, from->bytes));
        offset += round_up(max_size(from->bytes, 1), DEVICE_ALIGNMENT);
    }
    commit(job, true);
    return STATUS_OK;
}

static void describe_place(Text *text, const Resident *tensor) {
    const Buffer *buffer = tensor->contents.buffer;
    tensor_json_describe(text, tensor->slot.name, tensor->contents.datatype,
                         &tensor->contents.shape);
    text_printf(text, ",\"offset\":%td,\"byte_size\":%zu", buffer->data - buffer->block->data,
                buffer->bytes);
}

static void describe(const Export *job) {
    Text *text = job->reply;
    const Buffer *block = present_buffer(job, 0)->block;
    text_append_string(text, "{\"raw_handle\":{\"b64\":\"");
    base64_append(text, block->handle, sizeof *block->handle);
    text_printf(text, "\"},\"device_id\":%d,", job->tenant->device->backend->device_id);
    if (job->optimizer) text_printf(text, "\"byte_size\":%zu,\"tensors\":[{", block->bytes);
    for (size_t i = 0; i < job->count; i++) {
        if (i > 0) text_append_string(text, "},{");
        describe_place(text, job->members[i].tensor);
    }
    text_append_string(text, job->optimizer ? "}]}" : "}");
}

static const Buffer *exported_block(const Export *job, size_t index) {
    return job->members[index].tensor->exported ? present_buffer(job, index)->block : NULL;
}

static Status create(Export *job) {
    for (size_t i = 1; i < job->count; i++)
        if (exported_block(job, i) != exported_block(job, 0))
            return fail(STATUS_CONFLICT,
                        "\"%s\" and \"%s\" are not exported together; release the export first",
                        job->members[0].tensor->slot.name, job->members[i].tensor->slot.name);
    if (!exported_block(job, 0)) TRY(move_into_block(job));
    describe(job);
    return STATUS_OK;
}

// Where there is no room to move out, a tensor stays in its block as an ordinary one.
static Status release(Export *job) {
    for (size_t i = 0; i < job->count; i++) {
        if (!exported_block(job, i)) continue;
        const Status status = buffer_clone(present_buffer(job, i), &job->members[i].buffer);
        if (status != STATUS_OUT_OF_MEMORY) TRY(status);
    }
    commit(job, false);
    return STATUS_OK;
}

Status export_create(Tenant *tenant, ExportKind kind, const char *name, Text *reply) {
    return with_members((Export){.tenant = tenant, .reply = reply}, kind, name, create);
}

Status export_release(Tenant *tenant, ExportKind kind, const char *name) {
    return with_members((Export){.tenant = tenant}, kind, name, release);
}

#include "daemon/engine/safetensors_intake.h"

// Opens the upload for the first tensor from `filling` on that has any bytes.
static Status await_data(SafetensorsIntake *intake) {
    for (; intake->filling < intake->header.count; intake->filling++) {
        const Buffer *buffer = intake->contents[intake->filling].buffer;
        if (buffer->bytes > 0)
            return upload_open(&intake->upload, intake->tenant->device, buffer->data,
                               buffer->bytes);
    }
    return STATUS_OK;
}

static Status begin_data(SafetensorsIntake *intake) {
    const Text *head = &intake->head.text;
    SafetensorsHeader *header = &intake->header;
    TRY(safetensors_parse_header(head->data, head->size, spool_meter(&intake->head), header));
    if (intake->body_bytes != SIZE_MAX && intake->body_bytes - head->size != header->data_bytes)
        return fail(STATUS_BAD_DATA,
                    "the safetensors header describes %zu bytes of data, and %zu follow it",
                    header->data_bytes, intake->body_bytes - head->size);
    intake->contents = calloc(header->count + 1, sizeof *intake->contents);
    if (!intake->contents) return fail_out_of_host_memory();
    for (size_t i = 0; i < header->count; i++) {
        const SafetensorsEntry *entry = &header->entries[i];
        intake->contents[i] = (Contents){NULL, entry->datatype, entry->shape};
        TRY(status_about(buffer_create(intake->tenant, entry->bytes, &intake->contents[i].buffer),
                         "tensor", entry->name));
    }
    return await_data(intake);
}

static Status head_size(const SafetensorsIntake *intake, size_t *size) {
    *size = SAFETENSORS_PREFIX_SIZE;
    return intake->head.text.size < *size ? STATUS_OK
                                          : safetensors_header_size(intake->head.text.data, size);
}

static Status take_head(SafetensorsIntake *intake, const char *bytes, size_t count, size_t *taken) {
    size_t size = 0;
    intake->head.tenant = intake->tenant;
    TRY(head_size(intake, &size));
    *taken = min_size(count, size - intake->head.text.size);
    TRY(spool_append(&intake->head, bytes, *taken));
    TRY(head_size(intake, &size));
    return intake->head.text.size == size ? begin_data(intake) : STATUS_OK;
}

static Status take_data(SafetensorsIntake *intake, const char *bytes, size_t count, size_t *taken) {
    Upload *upload = &intake->upload;
    if (intake->filling == intake->header.count)
        return fail(STATUS_BAD_DATA, "more bytes follow the safetensors header than it describes");
    *taken = min_size(count, upload->size - upload->received);
    TRY(upload_write(upload, bytes, *taken));
    if (upload->received < upload->size) return STATUS_OK;
    TRY(upload_finish(upload));
    intake->filling++;
    return await_data(intake);
}

Status safetensors_intake_write(SafetensorsIntake *intake, const char *bytes, size_t count) {
    for (size_t taken = 0; count > 0; bytes += taken, count -= taken)
        TRY((intake->contents ? take_data : take_head)(intake, bytes, count, &taken));
    return STATUS_OK;
}

Status safetensors_intake_finish(SafetensorsIntake *intake) {
    if (!intake->contents)
        return fail(STATUS_BAD_DATA, "the body ends before a whole safetensors header");
    if (intake->filling == intake->header.count) return STATUS_OK;
    return status_about(upload_finish(&intake->upload), "tensor",
                        intake->header.entries[intake->filling].name);
}

void safetensors_intake_close(SafetensorsIntake *intake) {
    upload_close(&intake->upload);
    for (size_t i = 0; intake->contents && i < intake->header.count; i++)
        buffer_release(intake->contents[i].buffer);
    free(intake->contents);
    safetensors_header_free(&intake->header);
    spool_free(&intake->head);
}

#include "daemon/http/safetensors_upload.h"

#include "protocol/name.h"

#include <stdio.h>

// Opens the upload for the first tensor from `filling` on that has any bytes.
static Status await_data(SafetensorsUpload *upload) {
    for (; upload->filling < upload->header.count; upload->filling++) {
        const Buffer *buffer = upload->collection.items[upload->filling].contents.buffer;
        if (buffer->bytes > 0)
            return upload_open(&upload->transfer, upload->tenant->device, buffer->data,
                               buffer->bytes);
    }
    return STATUS_OK;
}

static Status add_metadata(SafetensorsUpload *upload) {
    json_t *metadata = json_member(upload->header.document.root, SAFETENSORS_METADATA);
    if (!metadata) return STATUS_OK;
    const char **pairs = NULL;
    Status status = status_about(json_string_pairs(metadata, &pairs), "key", SAFETENSORS_METADATA);
    if (status == STATUS_OK) status = collection_set_metadata(&upload->collection, pairs);
    free((void *)pairs);
    return status;
}

static Status add_tensor(SafetensorsUpload *upload, const SafetensorsEntry *entry) {
    char name[2 * MAX_NAME_BYTES]; // one that is too long stays so
    snprintf(name, sizeof name, "%s%s", upload->prefix, entry->name);
    NamedTensor tensor = {name, {NULL, entry->datatype, entry->shape}};
    TRY(buffer_create(upload->tenant, entry->bytes, &tensor.contents.buffer));
    return collection_add(&upload->collection, tensor);
}

static Status begin_data(SafetensorsUpload *upload) {
    const Text *head = &upload->head.text;
    SafetensorsHeader *header = &upload->header;
    TRY(safetensors_parse_header(head->data, head->size, spool_meter(&upload->head), header));
    if (upload->body_bytes != SIZE_MAX && upload->body_bytes - head->size != header->data_bytes)
        return fail(STATUS_BAD_DATA,
                    "the safetensors header describes %zu bytes of data, and %zu follow it",
                    header->data_bytes, upload->body_bytes - head->size);
    upload->has_header = true;
    upload->collection.meter = spool_meter(&upload->head);
    TRY(add_metadata(upload));
    for (size_t i = 0; i < header->count; i++)
        TRY(status_about(add_tensor(upload, &header->entries[i]), "tensor",
                         header->entries[i].name));
    return await_data(upload);
}

static Status head_size(const SafetensorsUpload *upload, size_t *size) {
    *size = SAFETENSORS_PREFIX_SIZE;
    return upload->head.text.size < *size ? STATUS_OK
                                          : safetensors_header_size(upload->head.text.data, size);
}

static Status take_head(SafetensorsUpload *upload, const char *bytes, size_t count, size_t *taken) {
    size_t size = 0;
    upload->head.tenant = upload->tenant;
    TRY(head_size(upload, &size));
    *taken = min_size(count, size - upload->head.text.size);
    TRY(spool_append(&upload->head, bytes, *taken));
    TRY(head_size(upload, &size));
    return upload->head.text.size == size ? begin_data(upload) : STATUS_OK;
}

static Status take_data(SafetensorsUpload *upload, const char *bytes, size_t count, size_t *taken) {
    Upload *transfer = &upload->transfer;
    if (upload->filling == upload->header.count)
        return fail(STATUS_BAD_DATA, "more bytes follow the safetensors header than it describes");
    *taken = min_size(count, transfer->size - transfer->received);
    TRY(upload_write(transfer, bytes, *taken));
    if (transfer->received < transfer->size) return STATUS_OK;
    TRY(upload_finish(transfer));
    upload->filling++;
    return await_data(upload);
}

Status safetensors_upload_write(SafetensorsUpload *upload, const char *bytes, size_t count) {
    for (size_t taken = 0; count > 0; bytes += taken, count -= taken)
        TRY((upload->has_header ? take_data : take_head)(upload, bytes, count, &taken));
    return STATUS_OK;
}

size_t safetensors_upload_landed(const SafetensorsUpload *upload) {
    if (!upload->has_header) return 0;
    if (upload->filling == upload->header.count) return upload->header.data_bytes;
    return upload->header.entries[upload->filling].offset + upload->transfer.landed;
}

Status safetensors_upload_finish(SafetensorsUpload *upload) {
    if (!upload->has_header)
        return fail(STATUS_BAD_DATA, "the body ends before a whole safetensors header");
    if (upload->filling == upload->header.count) return STATUS_OK;
    return status_about(upload_finish(&upload->transfer), "tensor",
                        upload->header.entries[upload->filling].name);
}

void safetensors_upload_close(SafetensorsUpload *upload) {
    upload_close(&upload->transfer);
    collection_free(&upload->collection);
    safetensors_header_free(&upload->header);
    spool_free(&upload->head);
}

#include "daemon/http/tensor_upload.h"

#include "protocol/element.h"

#include <string.h>

static Status open_upload(TensorUpload *upload, Datatype datatype, const Shape *shape) {
    Contents *contents = &upload->contents;
    *contents = (Contents){NULL, datatype, *shape};
    TRY(buffer_create(upload->tenant, shape_bytes(shape, datatype), &contents->buffer));
    return upload_open(&upload->transfer, upload->tenant->device, contents->buffer->data,
                       contents->buffer->bytes);
}

static Datatype stated_or_float(const TensorUpload *upload) {
    return upload->stated.datatype == DATATYPE_NONE ? DATATYPE_FP32 : upload->stated.datatype;
}

static Status begin_raw(TensorUpload *upload) {
    const Datatype datatype = stated_or_float(upload);
    Shape *shape = &upload->stated.shape;
    if (!upload->stated.has_shape) TRY(shape_from_bytes(upload->body_bytes, datatype, shape));
    if (upload->body_bytes != SIZE_MAX) TRY(shape_check_bytes(shape, datatype, upload->body_bytes));
    upload->stage = UPLOAD_STREAMING;
    TRY(open_upload(upload, datatype, shape));
    return upload_write(&upload->transfer, upload->spool.text.data, upload->spool.text.size);
}

static Status begin_json(TensorUpload *upload) {
    upload->stage = UPLOAD_SPOOLING;
    if (upload->body_bytes == SIZE_MAX) return STATUS_OK;
    TRY(spool_check_json_size(upload->body_bytes, upload->max_json));
    return spool_expect(&upload->spool, upload->body_bytes);
}

static Status begin_format(TensorUpload *upload) {
    if (upload->format == FORMAT_RAW) return begin_raw(upload);
    if (upload->format == FORMAT_JSON) return begin_json(upload);
    upload->stage = UPLOAD_NPY_HEADER;
    return STATUS_OK;
}

Status tensor_upload_open(TensorUpload *upload) {
    upload->spool.tenant = upload->tenant;
    return upload->may_be_npy ? STATUS_OK : begin_format(upload);
}

static Status begin_npy_data(TensorUpload *upload) {
    NpyHeader *npy = &upload->npy;
    const size_t header_bytes = upload->spool.text.size;
    TRY(npy_parse_header(upload->spool.text.data, upload->stated.datatype, npy));
    spool_free(&upload->spool);
    if (upload->stated.has_shape && !shape_equal(&upload->stated.shape, &npy->shape))
        return fail(STATUS_SHAPE_MISMATCH, "the shape is given as %s, and the .npy file has %s",
                    shape_text(&upload->stated.shape).text, shape_text(&npy->shape).text);
    if (upload->body_bytes != SIZE_MAX)
        TRY(shape_check_bytes(&npy->shape, npy->datatype, upload->body_bytes - header_bytes));
    upload->stage = npy_is_plain(npy) ? UPLOAD_STREAMING : UPLOAD_SPOOLING;
    return open_upload(upload, npy->datatype, &npy->shape);
}

// How much of the body's start the present stage has to see.
static Status head_size(const TensorUpload *upload, size_t *size) {
    const Text *head = &upload->spool.text;
    *size = upload->stage == UPLOAD_SNIFFING ? NPY_MAGIC_SIZE : NPY_PREFIX_SIZE;
    return head->size >= NPY_PREFIX_SIZE ? npy_header_size(head->data, size) : STATUS_OK;
}

static Status take_head(TensorUpload *upload, const char *bytes, size_t count, size_t *taken) {
    const Text *head = &upload->spool.text;
    size_t size = 0;
    TRY(head_size(upload, &size));
    *taken = min_size(count, size - head->size);
    TRY(spool_append(&upload->spool, bytes, *taken));
    TRY(head_size(upload, &size));
    if (head->size < size) return STATUS_OK;
    if (upload->stage == UPLOAD_NPY_HEADER) return begin_npy_data(upload);
    if (memcmp(head->data, NPY_MAGIC, NPY_MAGIC_SIZE) == 0) upload->format = FORMAT_NPY;
    return begin_format(upload);
}

Status tensor_upload_write(TensorUpload *upload, const char *bytes, size_t count) {
    for (size_t taken = 0; count > 0 && upload->stage < UPLOAD_SPOOLING; count -= taken) {
        TRY(take_head(upload, bytes, count, &taken));
        bytes += taken;
    }
    if (count == 0) return STATUS_OK;
    if (upload->stage == UPLOAD_STREAMING) return upload_write(&upload->transfer, bytes, count);
    if (upload->format == FORMAT_JSON)
        TRY(spool_check_json_size(upload->spool.text.size + count, upload->max_json));
    return spool_append(&upload->spool, bytes, count);
}

static Status convert_document(TensorUpload *upload, const JsonDocument *document) {
    // What a GET returns can be put back, so it may have a name.
    static const char *const keys[] = {"datatype", "shape", "data", "name", NULL};
    TensorJson *tensor = &upload->stated;
    TRY(json_check_keys(document->root, "key", keys));
    TRY(tensor_json_parse(document, document->root, tensor));
    if (!tensor->data.start) return fail(STATUS_BAD_DATA, "\"data\" is missing");
    if (tensor->datatype == DATATYPE_NONE)
        tensor->datatype = json_array_is_booleans(tensor->data) ? DATATYPE_BOOL : DATATYPE_FP32;
    TRY(open_upload(upload, tensor->datatype, &tensor->shape));
    return json_array_read(tensor->data, tensor->datatype, shape_count(&tensor->shape),
                           upload_sink(&upload->transfer));
}

static Status convert_spool(TensorUpload *upload) {
    const Text *body = &upload->spool.text;
    if (upload->format == FORMAT_NPY) {
        TRY(shape_check_bytes(&upload->npy.shape, upload->npy.datatype, body->size));
        return npy_convert(&upload->npy, body->data, upload_sink(&upload->transfer));
    }
    JsonDocument document;
    Status status = spool_parse_json(&upload->spool, &document);
    if (status == STATUS_OK) status = convert_document(upload, &document);
    json_document_free(&document);
    return status;
}

Status tensor_upload_finish(TensorUpload *upload) {
    if (upload->stage == UPLOAD_SNIFFING) TRY(begin_format(upload));
    if (upload->stage == UPLOAD_NPY_HEADER)
        return fail(STATUS_BAD_DATA, "the body ends before a whole .npy header");
    if (upload->stage == UPLOAD_SPOOLING) TRY(convert_spool(upload));
    return upload_finish(&upload->transfer);
}

Status tensor_upload_read_fill(const TensorUpload *upload, const char *value, Fill *fill) {
    if (!upload->stated.has_shape) return fail(STATUS_BAD_PARAMETER, "\"fill\" needs a \"shape\"");
    *fill = (Fill){stated_or_float(upload), upload->stated.shape};
    return status_about(element_parse_string(value, fill->datatype, &fill->element), "parameter",
                        "fill");
}

void tensor_upload_close(TensorUpload *upload) {
    upload_close(&upload->transfer);
    buffer_release(upload->contents.buffer);
    spool_free(&upload->spool);
}

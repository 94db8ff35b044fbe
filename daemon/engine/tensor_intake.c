#include "daemon/engine/tensor_intake.h"

#include "protocol/element.h"

#include <string.h>

static Status allocate(TensorIntake *intake, Datatype datatype, const Shape *shape) {
    Contents *contents = &intake->contents;
    *contents = (Contents){NULL, datatype, *shape};
    return buffer_create(intake->tenant, shape_bytes(shape, datatype), &contents->buffer);
}

static Status open_upload(TensorIntake *intake, Datatype datatype, const Shape *shape) {
    TRY(allocate(intake, datatype, shape));
    const Buffer *buffer = intake->contents.buffer;
    return upload_open(&intake->upload, intake->tenant->device, buffer->data, buffer->bytes);
}

static Datatype stated_or_float(const TensorIntake *intake) {
    return intake->stated.datatype == DATATYPE_NONE ? DATATYPE_FP32 : intake->stated.datatype;
}

static Status begin_raw(TensorIntake *intake) {
    const Datatype datatype = stated_or_float(intake);
    Shape *shape = &intake->stated.shape;
    if (!intake->stated.has_shape) TRY(shape_from_bytes(intake->body_bytes, datatype, shape));
    if (intake->body_bytes != SIZE_MAX) TRY(shape_check_bytes(shape, datatype, intake->body_bytes));
    intake->stage = INTAKE_STREAMING;
    TRY(open_upload(intake, datatype, shape));
    return upload_write(&intake->upload, intake->spool.text.data, intake->spool.text.size);
}

static Status begin_json(TensorIntake *intake) {
    intake->stage = INTAKE_SPOOLING;
    if (intake->body_bytes == SIZE_MAX) return STATUS_OK;
    TRY(spool_check_json_size(intake->body_bytes, intake->max_json));
    return spool_expect(&intake->spool, intake->body_bytes);
}

static Status begin_format(TensorIntake *intake) {
    if (intake->format == FORMAT_RAW) return begin_raw(intake);
    if (intake->format == FORMAT_JSON) return begin_json(intake);
    intake->stage = INTAKE_NPY_HEADER;
    return STATUS_OK;
}

Status tensor_intake_open(TensorIntake *intake) {
    intake->spool.tenant = intake->tenant;
    return intake->may_be_npy ? STATUS_OK : begin_format(intake);
}

static Status begin_npy_data(TensorIntake *intake) {
    NpyHeader *npy = &intake->npy;
    const size_t header_bytes = intake->spool.text.size;
    TRY(npy_parse_header(intake->spool.text.data, intake->stated.datatype, npy));
    spool_free(&intake->spool);
    if (intake->stated.has_shape && !shape_equal(&intake->stated.shape, &npy->shape))
        return fail(STATUS_SHAPE_MISMATCH, "the shape is given as %s, and the .npy file has %s",
                    shape_text(&intake->stated.shape).text, shape_text(&npy->shape).text);
    if (intake->body_bytes != SIZE_MAX)
        TRY(shape_check_bytes(&npy->shape, npy->datatype, intake->body_bytes - header_bytes));
    intake->stage = npy_is_plain(npy) ? INTAKE_STREAMING : INTAKE_SPOOLING;
    return open_upload(intake, npy->datatype, &npy->shape);
}

// How much of the body's start the present stage has to see.
static Status head_size(const TensorIntake *intake, size_t *size) {
    const Text *head = &intake->spool.text;
    *size = intake->stage == INTAKE_SNIFFING ? NPY_MAGIC_SIZE : NPY_PREFIX_SIZE;
    return head->size >= NPY_PREFIX_SIZE ? npy_header_size(head->data, size) : STATUS_OK;
}

static Status take_head(TensorIntake *intake, const char *bytes, size_t count, size_t *taken) {
    const Text *head = &intake->spool.text;
    size_t size = 0;
    TRY(head_size(intake, &size));
    *taken = min_size(count, size - head->size);
    TRY(spool_append(&intake->spool, bytes, *taken));
    TRY(head_size(intake, &size));
    if (head->size < size) return STATUS_OK;
    if (intake->stage == INTAKE_NPY_HEADER) return begin_npy_data(intake);
    if (memcmp(head->data, NPY_MAGIC, NPY_MAGIC_SIZE) == 0) intake->format = FORMAT_NPY;
    return begin_format(intake);
}

Status tensor_intake_write(TensorIntake *intake, const char *bytes, size_t count) {
    for (size_t taken = 0; count > 0 && intake->stage < INTAKE_SPOOLING; count -= taken) {
        TRY(take_head(intake, bytes, count, &taken));
        bytes += taken;
    }
    if (count == 0) return STATUS_OK;
    if (intake->stage == INTAKE_STREAMING) return upload_write(&intake->upload, bytes, count);
    if (intake->format == FORMAT_JSON)
        TRY(spool_check_json_size(intake->spool.text.size + count, intake->max_json));
    return spool_append(&intake->spool, bytes, count);
}

static Status convert_document(TensorIntake *intake, const JsonDocument *document) {
    // What a GET returns can be put back, so it may have a name.
    static const char *const keys[] = {"datatype", "shape", "data", "name", NULL};
    TensorJson *tensor = &intake->stated;
    TRY(json_check_keys(document->root, "key", keys));
    TRY(tensor_json_parse(document, document->root, tensor));
    if (!tensor->data.start) return fail(STATUS_BAD_DATA, "\"data\" is missing");
    if (tensor->datatype == DATATYPE_NONE)
        tensor->datatype = json_array_is_booleans(tensor->data) ? DATATYPE_BOOL : DATATYPE_FP32;
    TRY(open_upload(intake, tensor->datatype, &tensor->shape));
    return json_array_read(tensor->data, tensor->datatype, shape_count(&tensor->shape),
                           upload_sink(&intake->upload));
}

static Status convert_spool(TensorIntake *intake) {
    const Text *body = &intake->spool.text;
    if (intake->format == FORMAT_NPY) {
        TRY(shape_check_bytes(&intake->npy.shape, intake->npy.datatype, body->size));
        return npy_convert(&intake->npy, body->data, upload_sink(&intake->upload));
    }
    JsonDocument document;
    Status status = spool_parse_json(&intake->spool, &document);
    if (status == STATUS_OK) status = convert_document(intake, &document);
    json_document_free(&document);
    return status;
}

Status tensor_intake_finish(TensorIntake *intake) {
    if (intake->stage == INTAKE_SNIFFING) TRY(begin_format(intake));
    if (intake->stage == INTAKE_NPY_HEADER)
        return fail(STATUS_BAD_DATA, "the body ends before a whole .npy header");
    if (intake->stage == INTAKE_SPOOLING) TRY(convert_spool(intake));
    return upload_finish(&intake->upload);
}

Status tensor_intake_fill(TensorIntake *intake, const char *value) {
    if (!intake->stated.has_shape) return fail(STATUS_BAD_PARAMETER, "\"fill\" needs a \"shape\"");
    Tensor tensor = {NULL, stated_or_float(intake), intake->stated.shape};
    uint64_t element = 0;
    TRY(status_about(element_parse_string(value, tensor.datatype, &element), "parameter", "fill"));
    TRY(allocate(intake, tensor.datatype, &tensor.shape));
    tensor.data = intake->contents.buffer->data;
    return device_fill(intake->tenant->device, &tensor, &element);
}

void tensor_intake_close(TensorIntake *intake) {
    upload_close(&intake->upload);
    buffer_release(intake->contents.buffer);
    spool_free(&intake->spool);
}

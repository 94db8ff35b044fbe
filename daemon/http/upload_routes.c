// PUT and PATCH of a tensor. The body fills a buffer of its own, so one that is cut off changes
// nothing.
#include "daemon/http/tensor_routes.h"

typedef struct {
    TensorUpload upload;
    Nanoseconds ttl;
    const char *fill;
} Put;

static TensorFormat implied_format(const Exchange *exchange) {
    const bool is_raw =
        request_query(exchange, "datatype") && request_header_names_bytes(exchange, "Content-Type");
    return is_raw ? FORMAT_RAW : FORMAT_JSON;
}

static bool put_needs_length(const Exchange *exchange) {
    TensorFormat format = implied_format(exchange);
    return request_format(exchange, &format) == STATUS_OK && format == FORMAT_RAW &&
           !request_query(exchange, "shape");
}

static Status read_put_query(const Exchange *exchange, Put *put) {
    TensorJson *stated = &put->upload.stated;
    const char *datatype = request_query(exchange, "datatype");
    const char *shape = request_query(exchange, "shape");
    if (datatype) TRY(datatype_parse(datatype, &stated->datatype));
    if (shape) TRY(shape_parse(shape, &stated->shape));
    stated->has_shape = shape != NULL;
    put->fill = request_query(exchange, "fill");
    TRY(request_query_seconds(exchange, "ttl", &put->ttl));
    if (request_query(exchange, "ttl") && put->ttl == 0)
        return fail(STATUS_BAD_PARAMETER, "query parameter \"ttl\" must be above 0");
    return request_format(exchange, &put->upload.format);
}

static Status open_put(Exchange *exchange) {
    Put *put = exchange->state;
    put->upload = (TensorUpload){.tenant = exchange->context.tenant,
                                 .format = implied_format(exchange),
                                 .may_be_npy = !request_query(exchange, "format"),
                                 .body_bytes = exchange->body_bytes,
                                 .max_json = exchange->service->options->max_json};
    TRY(read_put_query(exchange, put));
    const TensorJson *stated = &put->upload.stated;
    const Contents described = {NULL, stated->datatype, stated->shape};
    const bool is_described = stated->has_shape && stated->datatype != DATATYPE_NONE;
    TRY(tensor_check_put(&exchange->context, exchange->name, write_condition(exchange),
                         is_described ? &described : NULL));
    return put->fill ? STATUS_OK : tensor_upload_open(&put->upload);
}

static Status write_put(Exchange *exchange, const char *bytes, size_t count) {
    Put *put = exchange->state;
    if (put->fill) return fail(STATUS_BAD_REQUEST, "a request with \"fill\" takes no body");
    TensorUpload *upload = &put->upload;
    const bool was_streaming = upload->stage == UPLOAD_STREAMING && upload->transfer.received > 0;
    TRY(tensor_upload_write(upload, bytes, count));
    if (!was_streaming && upload->stage == UPLOAD_STREAMING && upload->transfer.received > 0)
        TRY(tensor_expect_put(&exchange->context, exchange->name, &upload->contents));
    context_note_arrival(&exchange->context, upload->transfer.landed);
    return STATUS_OK;
}

static Status store_put(Exchange *exchange, Put *put, TensorState *state) {
    Context *context = &exchange->context;
    const Condition condition = write_condition(exchange);
    if (put->fill) {
        Fill fill;
        TRY(tensor_upload_read_fill(&put->upload, put->fill, &fill));
        return tensor_fill(context, exchange->name, condition, &fill, put->ttl, state);
    }
    TRY(tensor_upload_finish(&put->upload));
    return tensor_put(context, exchange->name, condition, &put->upload.contents, put->ttl, state);
}

Status put_tensor(Exchange *exchange) {
    TensorState state;
    TRY(store_put(exchange, exchange->state, &state));
    reply_tensor_state(&exchange->reply, exchange->name, &state);
    return STATUS_OK;
}

static void close_put(Exchange *exchange) {
    tensor_upload_close(&((Put *)exchange->state)->upload);
}

const Receiver put_receiver = {sizeof(Put), put_needs_length, open_put, write_put, close_put};

typedef struct {
    Patch patch;
    Buffer *staged;
    Upload upload;
} StagedPatch;

static bool patch_needs_length(const Exchange *exchange) {
    (void)exchange;
    return true;
}

static Status open_patch(Exchange *exchange) {
    StagedPatch *state = exchange->state;
    state->patch.bytes = exchange->body_bytes;
    TRY(request_query_number(exchange, "offset", DATATYPE_UINT64, &state->patch.offset));
    TRY(tensor_patch(&exchange->context, exchange->name, write_condition(exchange), &state->patch,
                     NULL));
    TRY(buffer_create(exchange->context.tenant, state->patch.bytes, &state->staged));
    TRY(tensor_expect_patch(&exchange->context, exchange->name, state->staged));
    return upload_open(&state->upload, exchange->context.tenant->device, state->staged->data,
                       state->patch.bytes);
}

static Status write_patch(Exchange *exchange, const char *bytes, size_t count) {
    Upload *upload = &((StagedPatch *)exchange->state)->upload;
    TRY(upload_write(upload, bytes, count));
    context_note_arrival(&exchange->context, upload->landed);
    return STATUS_OK;
}

Status patch_tensor(Exchange *exchange) {
    StagedPatch *state = exchange->state;
    TRY(upload_finish(&state->upload));
    state->patch.staged = state->staged;
    TensorState patched;
    TRY(tensor_patch(&exchange->context, exchange->name, write_condition(exchange), &state->patch,
                     &patched));
    reply_tensor_state(&exchange->reply, exchange->name, &patched);
    return STATUS_OK;
}

static void close_patch(Exchange *exchange) {
    StagedPatch *state = exchange->state;
    upload_close(&state->upload);
    buffer_release(state->staged);
}

const Receiver patch_receiver = {sizeof(StagedPatch), patch_needs_length, open_patch, write_patch,
                                 close_patch};

#include "daemon/http/tensor_routes.h"

#include "protocol/name.h"
#include "protocol/number_text.h"

#include <microhttpd.h>
#include <string.h>

Status request_format(const Exchange *exchange, TensorFormat *format) {
    static const char *const names[] = {
        [FORMAT_JSON] = "json", [FORMAT_RAW] = "raw", [FORMAT_NPY] = "npy"};
    const char *given = request_query(exchange, "format");
    if (!given) return STATUS_OK;
    for (*format = 0; *format < COUNT_OF(names); ++*format)
        if (strcmp(given, names[*format]) == 0) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "unknown format \"%.64s\"; known: json, raw, npy", given);
}

bool request_header_names_bytes(const Exchange *exchange, const char *header) {
    const char *value = request_header(exchange, header);
    return value && strcasestr(value, CONTENT_BYTES);
}

void tensor_describe(Text *text, const char *name, const Contents *contents) {
    text_append_string(text, "{");
    tensor_json_describe(text, name, contents->datatype, &contents->shape);
    text_printf(text, ",\"bytes\":%zu}", shape_bytes(&contents->shape, contents->datatype));
}

void tensors_describe(Text *text, const NamedTensor *tensors, size_t count) {
    text_append_string(text, "{\"tensors\":[");
    for (size_t i = 0; i < count; i++) {
        if (i > 0) text_append_string(text, ",");
        tensor_describe(text, tensors[i].name, &tensors[i].contents);
    }
    text_append_string(text, "]}");
}

void reply_tensor_state(Reply *reply, const char *name, const TensorState *state) {
    reply_add_header(reply, "ETag", "%s", etag_of(state->version).text);
    tensor_describe(&reply->body.text, name, &state->contents);
}

// "bytes=A-B", "bytes=A-" or "bytes=-N". False if it selects nothing of the splice.
static bool narrow_to_range(const char *range, Splice *splice) {
    static const char unit[] = "bytes=";
    const char *dash = strchr(range, '-');
    const char *end = range + strlen(range);
    if (strncasecmp(range, unit, strlen(unit)) != 0 || !dash) return false;
    const char *start = range + strlen(unit);
    uint64_t first = 0;
    uint64_t last = UINT64_MAX;
    if (start < dash && number_parse_uint64(start, dash, &first) != dash) return false;
    if ((dash + 1 < end || start == dash) && number_parse_uint64(dash + 1, end, &last) != end)
        return false;
    if (start == dash) {
        first = splice->bytes - min_size(last, splice->bytes);
        last = UINT64_MAX;
    }
    if (first > last || first >= splice->bytes) return false;
    splice->offset = first;
    splice->bytes = min_size(last, splice->bytes - 1) - first + 1;
    return true;
}

static Status apply_range(Exchange *exchange, Version version, Splice *splice) {
    Reply *reply = &exchange->reply;
    const char *range = request_header(exchange, "Range");
    const char *if_range = request_header(exchange, "If-Range");
    const size_t size = splice->bytes;
    if (!range || (if_range && strcmp(if_range, etag_of(version).text) != 0)) return STATUS_OK;
    if (!narrow_to_range(range, splice)) {
        reply_add_header(reply, "Content-Range", "bytes */%zu", size);
        return fail(STATUS_BAD_RANGE, "\"%.64s\" is not one Range within the tensor's %zu bytes",
                    range, size);
    }
    reply->code = MHD_HTTP_PARTIAL_CONTENT;
    reply_add_header(reply, "Content-Range", "bytes %zu-%zu/%zu", splice->offset,
                     splice->offset + splice->bytes - 1, size);
    return STATUS_OK;
}

static Status write_contents(Exchange *exchange, TensorFormat format, const TensorState *state) {
    const Contents *contents = &state->contents;
    Text *text = reply_text(exchange);
    Splice splice = {contents->buffer, 0, contents->buffer->bytes};
    if (format == FORMAT_RAW) TRY(apply_range(exchange, state->version, &splice));
    if (format == FORMAT_NPY) npy_write_header(text, contents->datatype, &contents->shape);
    if (format != FORMAT_JSON) {
        exchange->reply.content_type = CONTENT_BYTES;
        return body_splice(&exchange->reply.body, splice);
    }
    text_append_string(text, "{");
    tensor_json_describe(text, exchange->name, contents->datatype, &contents->shape);
    text_append_string(text, ",\"data\":[");
    splice.printed = contents->datatype;
    TRY(body_splice(&exchange->reply.body, splice));
    text_append_string(text, "]}");
    return STATUS_OK;
}

Status get_tensor(Exchange *exchange) {
    Reply *reply = &exchange->reply;
    TensorFormat format = request_header_names_bytes(exchange, "Accept") ? FORMAT_RAW : FORMAT_JSON;
    TRY(request_format(exchange, &format));
    TensorState state;
    TRY(tensor_read(&exchange->context, exchange->name, read_condition(exchange), &state));
    reply_add_header(reply, "ETag", "%s", etag_of(state.version).text);
    reply_add_header(reply, "Tensor-Datatype", "%s", datatype_name(state.contents.datatype));
    reply_add_header(reply, "Tensor-Shape", "%s", shape_dims_text(&state.contents.shape).text);
    if (format == FORMAT_RAW) reply_add_header(reply, "Accept-Ranges", "bytes");
    Status status = STATUS_OK;
    if (is_not_modified(exchange, state.version))
        reply->code = MHD_HTTP_NOT_MODIFIED;
    else
        status = write_contents(exchange, format, &state);
    buffer_release(state.contents.buffer);
    return status;
}

Status delete_tensor(Exchange *exchange) {
    TRY(tensor_delete(&exchange->context, exchange->name, write_condition(exchange)));
    text_append_string(reply_text(exchange), "{}");
    return STATUS_OK;
}

Status move_tensor(Exchange *exchange) {
    static const char *const keys[] = {"to", NULL};
    TRY(request_parse_json(exchange));
    TRY(json_check_keys(exchange->document.root, "key", keys));
    const char *to = json_string_value(json_member(exchange->document.root, "to"));
    if (!to) return fail(STATUS_BAD_REQUEST, "\"to\" must give the tensor's new name");
    TensorState state;
    TRY(tensor_move(&exchange->context, exchange->name, to, write_condition(exchange), &state));
    reply_tensor_state(&exchange->reply, to, &state);
    return STATUS_OK;
}

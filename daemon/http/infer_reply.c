#include "daemon/http/infer_reply.h"

#include "protocol/element.h"

#include <inttypes.h>

// The gradient of an optional input that was not given is left out.
static bool is_present(const Result *result) {
    return result->name && tensor_is_present(&result->value->tensor);
}

static bool is_binary(const Result *result) {
    return is_present(result) && result->binary && !result->region;
}

static Status append_data(Body *body, const Result *result, Datatype printed) {
    const Tensor *tensor = &result->value->tensor;
    if (result->buffer)
        return body_splice(body, (Splice){result->buffer, 0, tensor_bytes(tensor), printed});
    if (printed == DATATYPE_NONE)
        text_append(&body->text, result->bytes, tensor_bytes(tensor));
    else
        elements_print(&body->text, printed, result->bytes, tensor_count(tensor));
    return STATUS_OK;
}

static Status append_output(Body *body, const Result *result) {
    const Tensor *tensor = &result->value->tensor;
    Text *text = &body->text;
    text_append_string(text, "{");
    tensor_json_describe(text, result->name, tensor->datatype, &tensor->shape);
    if (is_binary(result)) {
        text_printf(text, ",\"parameters\":{\"binary_data_size\":%zu}", tensor_bytes(tensor));
    } else if (!result->region) {
        text_append_string(text, ",\"data\":[");
        TRY(append_data(body, result, tensor->datatype));
        text_append_string(text, "]");
    }
    text_append_string(text, "}");
    return STATUS_OK;
}

static void append_outcome(Text *text, const Training *training) {
    text_printf(text, ",\"parameters\":{\"step\":%" PRId64 ",\"applied\":%s", training->step_count,
                training->applied ? "true" : "false");
    if (training->pending > 0) text_printf(text, ",\"pending\":%zu", training->pending);
    if (training->has_grad_norm) {
        text_append_string(text, ",\"grad_norm\":");
        elements_print(text, DATATYPE_FP64, &training->grad_norm, 1);
    }
    text_append_string(text, "}");
}

static Status append_json(Body *body, const char *model, const char *id, const Program *program) {
    Text *text = &body->text;
    text_append_string(text, "{\"model_name\":");
    text_append_quoted(text, model);
    text_append_string(text, ",\"model_version\":\"1\"");
    if (id) {
        text_append_string(text, ",\"id\":");
        text_append_quoted(text, id);
    }
    if (program->training.optimizer) append_outcome(text, &program->training);
    text_append_string(text, ",\"outputs\":[");
    for (size_t i = 0, written = 0; i < program->result_count; i++) {
        if (!is_present(&program->results[i])) continue;
        if (written++ > 0) text_append_string(text, ",");
        TRY(append_output(body, &program->results[i]));
    }
    text_append_string(text, "]}");
    return text_status(text);
}

static Status begin_binary_data(Reply *reply) {
    size_t json_bytes = 0;
    TRY(body_measure(&reply->body, &json_bytes));
    reply_add_header(reply, HEADER_LENGTH, "%zu", json_bytes);
    reply->content_type = CONTENT_BYTES;
    return STATUS_OK;
}

Status infer_reply_write(Reply *reply, const char *model, const char *id, const Program *program) {
    TRY(append_json(&reply->body, model, id, program));
    for (size_t i = 0, written = 0; i < program->result_count; i++) {
        if (!is_binary(&program->results[i])) continue;
        if (written++ == 0) TRY(begin_binary_data(reply));
        TRY(append_data(&reply->body, &program->results[i], DATATYPE_NONE));
    }
    return STATUS_OK;
}

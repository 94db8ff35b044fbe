#include "daemon/http/infer_reply.h"

#include "daemon/http/profile_text.h"
#include "protocol/element.h"
#include "protocol/tensor_json.h"

#include <inttypes.h>
#include <stdio.h>

// The gradient of an optional input that was not given is left out.
static bool is_present(const Result *result) {
    return result->returned->name && type_is_present(&result->type);
}

static bool is_binary(const Result *result) {
    return is_present(result) && result->returned->binary && !result->region;
}

static Status append_data(Body *body, const Result *result, Datatype printed) {
    const ValueType *type = &result->type;
    if (result->buffer)
        return body_splice(
            body, (Splice){result->buffer, result->buffer_offset, type_bytes(type), printed});
    if (printed == DATATYPE_NONE)
        text_append(&body->text, result->bytes, type_bytes(type));
    else
        elements_print(&body->text, printed, result->bytes, shape_count(&type->shape));
    return STATUS_OK;
}

static Status append_output(Body *body, const Result *result) {
    const ValueType *type = &result->type;
    Text *text = &body->text;
    text_append_string(text, "{");
    tensor_json_describe(text, result->returned->name, type->datatype, &type->shape);
    if (is_binary(result)) {
        text_printf(text, ",\"parameters\":{\"binary_data_size\":%zu}", type_bytes(type));
    } else if (!result->region) {
        text_append_string(text, ",\"data\":[");
        TRY(append_data(body, result, type->datatype));
        text_append_string(text, "]");
    }
    text_append_string(text, "}");
    return STATUS_OK;
}

// `optimizer` may be NULL.
static void append_key(Text *text, const char *key, const char *optimizer) {
    char whole[sizeof "grad_norm." + MAX_NAME_BYTES];
    if (optimizer) snprintf(whole, sizeof whole, "%s.%s", key, optimizer);
    text_separate(text);
    text_append_quoted(text, optimizer ? whole : key);
    text_append_string(text, ":");
}

static void append_outcome(Text *text, const TrainingOutcome *outcome, const char *optimizer) {
    append_key(text, "step", optimizer);
    text_printf(text, "%" PRId64, outcome->step);
    append_key(text, "applied", optimizer);
    text_append_string(text, outcome->applied ? "true" : "false");
    if (outcome->pending > 0) {
        append_key(text, "pending", optimizer);
        text_printf(text, "%zu", outcome->pending);
    }
    if (outcome->has_grad_norm) {
        append_key(text, "grad_norm", optimizer);
        elements_print(text, DATATYPE_FP64, &outcome->grad_norm, 1);
    }
}

// Triton's parameters cannot nest, so several optimizers' keys end in their names.
static void append_parameters(Text *text, const Job *job) {
    const Trainings *trainings = &job->trainings;
    text_append_string(text, ",\"parameters\":{");
    for (const Training *each = trainings->items; each < trainings->items + trainings->count;
         each++)
        append_outcome(text, &each->outcome,
                       trainings->count > 1 ? each->optimizer->slot.name : NULL);
    if (job->profile.buffer) {
        append_key(text, "profile", NULL);
        profile_append_quoted(text, job);
    }
    text_append_string(text, "}");
}

static Status append_json(Body *body, const char *model, const char *id, const Job *job) {
    Text *text = &body->text;
    text_append_string(text, "{\"model_name\":");
    text_append_quoted(text, model);
    const Linkage *linkage = job->invocation->linkage;
    if (linkage && linkage->version > 0)
        text_printf(text, ",\"model_version\":\"%" PRIu64 "\"", linkage->version);
    else
        text_append_string(text, ",\"model_version\":\"1\"");
    if (id) {
        text_append_string(text, ",\"id\":");
        text_append_quoted(text, id);
    }
    if (job->trainings.count > 0 || job->profile.buffer) append_parameters(text, job);
    text_append_string(text, ",\"outputs\":[");
    for (size_t i = 0, written = 0; i < job->results.count; i++) {
        if (!is_present(&job->results.items[i])) continue;
        if (written++ > 0) text_append_string(text, ",");
        TRY(append_output(body, &job->results.items[i]));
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

Status infer_reply_write(Reply *reply, const Job *job) {
    TRY(append_json(&reply->body, job->invocation->model, job->invocation->id, job));
    for (size_t i = 0, written = 0; i < job->results.count; i++) {
        if (!is_binary(&job->results.items[i])) continue;
        if (written++ == 0) TRY(begin_binary_data(reply));
        TRY(append_data(&reply->body, &job->results.items[i], DATATYPE_NONE));
    }
    return STATUS_OK;
}

// Many tensors in one body.
#include "daemon/engine/collections.h"
#include "daemon/engine/optimizers.h"
#include "daemon/engine/tensors.h"
#include "daemon/http/routes.h"

static Status send_collection(Exchange *exchange, Collection *collection, Status collected) {
    Body *body = &exchange->reply.body;
    Status status = collected;
    exchange->reply.content_type = CONTENT_BYTES;
    if (status == STATUS_OK) text_append(&body->text, collection->head.data, collection->head.size);
    for (size_t i = 0; status == STATUS_OK && i < collection->count; i++)
        status =
            body_splice(body, (Splice){collection->buffers[i], 0, collection->buffers[i]->bytes});
    collection_free(collection);
    return status;
}

static const char *prefix_of(const Exchange *exchange) {
    const char *prefix = request_query(exchange, "prefix");
    return prefix ? prefix : "";
}

Status list_tensors(Exchange *exchange) {
    const char *format = request_query(exchange, "format");
    Collection collection = {.head.meter = reply_text(exchange)->meter};
    if (format && strcmp(format, "safetensors") == 0)
        return send_collection(exchange, &collection,
                               tensors_collect(exchange->tenant, prefix_of(exchange), &collection));
    if (format && strcmp(format, "json") != 0)
        return fail(STATUS_BAD_PARAMETER, "unknown format \"%.64s\"; known: json, safetensors",
                    format);
    text_append_string(reply_text(exchange), "{\"tensors\":");
    TRY(tensors_list(exchange->tenant, prefix_of(exchange), reply_text(exchange)));
    text_append_string(reply_text(exchange), "}");
    return STATUS_OK;
}

Status put_tensors(Exchange *exchange) {
    const char *format = request_query(exchange, "format");
    if (format && strcmp(format, "safetensors") != 0)
        return fail(STATUS_BAD_PARAMETER, "unknown format \"%.64s\"; known: safetensors", format);
    TRY(safetensors_intake_finish(exchange->state));
    text_append_string(reply_text(exchange), "{\"tensors\":");
    TRY(tensors_put_all(exchange->tenant, prefix_of(exchange), exchange->state,
                        reply_text(exchange)));
    text_append_string(reply_text(exchange), "}");
    return STATUS_OK;
}

Status get_optimizer_state(Exchange *exchange) {
    Collection collection = {.head.meter = reply_text(exchange)->meter};
    return send_collection(exchange, &collection,
                           optimizer_collect_state(exchange->tenant, exchange->name, &collection));
}

Status put_optimizer_state(Exchange *exchange) {
    TRY(safetensors_intake_finish(exchange->state));
    TRY(optimizer_put_state(exchange->tenant, exchange->name, exchange->state));
    return optimizer_describe(exchange->tenant, exchange->name, &(StepWait){0},
                              reply_text(exchange));
}

static Status open_safetensors(Exchange *exchange) {
    *(SafetensorsIntake *)exchange->state =
        (SafetensorsIntake){exchange->tenant, exchange->body_bytes};
    return STATUS_OK;
}

static Status write_safetensors(Exchange *exchange, const char *bytes, size_t count) {
    return safetensors_intake_write(exchange->state, bytes, count);
}

static void close_safetensors(Exchange *exchange) {
    safetensors_intake_close(exchange->state);
}

const Receiver safetensors_receiver = {sizeof(SafetensorsIntake), NULL, open_safetensors,
                                       write_safetensors, close_safetensors};

// Many tensors in one body.
#include "daemon/http/optimizer_routes.h"
#include "daemon/http/safetensors_upload.h"
#include "daemon/http/tensor_routes.h"

static Status write_file(Body *body, const Collection *collection) {
    const NamedTensor *const end = collection->items + collection->count;
    SafetensorsWriter writer = safetensors_begin(&body->text, collection->metadata);
    for (const NamedTensor *each = collection->items; each < end; each++) {
        if (strcmp(each->name, SAFETENSORS_METADATA) == 0)
            return fail(STATUS_BAD_NAME,
                        "safetensors cannot hold a tensor named " SAFETENSORS_METADATA);
        safetensors_add(&writer, each->name, each->contents.datatype, &each->contents.shape);
    }
    TRY(safetensors_end(&writer));
    for (const NamedTensor *each = collection->items; each < end; each++) {
        Buffer *buffer = each->contents.buffer;
        if (buffer)
            TRY(body_splice(body, (Splice){buffer, 0, buffer->bytes}));
        else
            text_append(&body->text, &each->count, sizeof each->count);
    }
    return STATUS_OK;
}

static Status send_collection(Exchange *exchange,
                              Status (*collect)(const Exchange *, Collection *)) {
    Collection collection = {reply_text(exchange)->meter};
    exchange->reply.content_type = CONTENT_BYTES;
    Status status = collect(exchange, &collection);
    if (status == STATUS_OK) status = write_file(&exchange->reply.body, &collection);
    collection_free(&collection);
    return status;
}

static const char *prefix_of(const Exchange *exchange) {
    const char *prefix = request_query(exchange, "prefix");
    return prefix ? prefix : "";
}

static Status collect_tensors(const Exchange *exchange, Collection *collection) {
    return tensors_collect(&exchange->context, prefix_of(exchange), collection);
}

static void describe_slot(Text *text, const Slot *slot) {
    tensor_describe(text, slot->name, &((const Resident *)slot)->contents);
}

Status list_tensors(Exchange *exchange) {
    const char *format = request_query(exchange, "format");
    if (format && strcmp(format, "safetensors") == 0)
        return send_collection(exchange, collect_tensors);
    if (format && strcmp(format, "json") != 0)
        return fail(STATUS_BAD_PARAMETER, "unknown format \"%.64s\"; known: json, safetensors",
                    format);
    text_append_string(reply_text(exchange), "{\"tensors\":");
    TRY(reply_listing(exchange, &exchange->context.tenant->tensors, prefix_of(exchange),
                      describe_slot));
    text_append_string(reply_text(exchange), "}");
    return STATUS_OK;
}

// The reply is written first, so that it cannot fail once the tensors are stored.
Status put_tensors(Exchange *exchange) {
    SafetensorsUpload *upload = exchange->state;
    const Collection *collection = &upload->collection;
    const char *format = request_query(exchange, "format");
    if (format && strcmp(format, "safetensors") != 0)
        return fail(STATUS_BAD_PARAMETER, "unknown format \"%.64s\"; known: safetensors", format);
    TRY(safetensors_upload_finish(upload));
    tensors_describe(reply_text(exchange), collection->items, collection->count);
    TRY(text_status(reply_text(exchange)));
    return tensors_put_all(&exchange->context, collection);
}

Status delete_tensors(Exchange *exchange) {
    size_t count = 0;
    if (!*prefix_of(exchange))
        return fail(STATUS_BAD_PARAMETER,
                    "query parameter \"prefix\" is needed, and cannot be empty");
    TRY(tensors_delete_all(&exchange->context, prefix_of(exchange), &count));
    text_printf(reply_text(exchange), "{\"deleted\":%zu}", count);
    return STATUS_OK;
}

static Status collect_state(const Exchange *exchange, Collection *collection) {
    return optimizer_collect_state(&exchange->context, exchange->name,
                                   request_query(exchange, "param"), collection);
}

Status get_optimizer_state(Exchange *exchange) {
    return send_collection(exchange, collect_state);
}

static Status write_state(Exchange *exchange,
                          Status (*command)(Context *, const char *, const Collection *)) {
    SafetensorsUpload *upload = exchange->state;
    TRY(safetensors_upload_finish(upload));
    TRY(command(&exchange->context, exchange->name, &upload->collection));
    return optimizer_show(&exchange->context, exchange->name, (StepWait){0},
                          reply_optimizer(exchange));
}

Status put_optimizer_state(Exchange *exchange) {
    return write_state(exchange, optimizer_put_state);
}

Status patch_optimizer_state(Exchange *exchange) {
    return write_state(exchange, optimizer_patch_state);
}

static Status open_safetensors(Exchange *exchange) {
    *(SafetensorsUpload *)exchange->state =
        (SafetensorsUpload){exchange->context.tenant, exchange->body_bytes, prefix_of(exchange)};
    return STATUS_OK;
}

static Status write_safetensors(Exchange *exchange, const char *bytes, size_t count) {
    SafetensorsUpload *upload = exchange->state;
    const bool had_header = upload->has_header;
    TRY(safetensors_upload_write(upload, bytes, count));
    if (upload->has_header && !had_header) {
        const Entry entry = collection_entry(
            &upload->collection, exchange->name ? ENTRY_PUT_STATE : ENTRY_PUT_ALL, NULL);
        TRY(context_expect_data(&exchange->context, &entry));
    }
    context_note_arrival(&exchange->context, safetensors_upload_landed(upload));
    return STATUS_OK;
}

static void close_safetensors(Exchange *exchange) {
    safetensors_upload_close(exchange->state);
}

const Receiver safetensors_receiver = {sizeof(SafetensorsUpload), NULL, open_safetensors,
                                       write_safetensors, close_safetensors};

#include "daemon/http/idempotency.h"

#include "daemon/http/infer_reply.h"
#include "daemon/http/request.h"
#include "protocol/name.h"

#include <microhttpd.h>
#include <xxhash.h>

struct Idempotency {
    const char *key;
    XXH3_state_t *hash;
    Text kept; // the reply, as a receipt holds it
};

static void add_string(XXH3_state_t *hash, const char *string) {
    XXH3_128bits_update(hash, string ? string : "", string ? strlen(string) + 1 : 1);
}

static enum MHD_Result add_argument(void *hash, enum MHD_ValueKind kind, const char *key,
                                    const char *value) {
    (void)kind;
    add_string(hash, key);
    add_string(hash, value);
    return MHD_YES;
}

Status idempotency_open(Exchange *exchange, const char *method) {
    const char *key = request_header(exchange, "Idempotency-Key");
    if (!key || strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0) return STATUS_OK;
    TRY(status_about(name_check(key), "header", "Idempotency-Key"));
    Idempotency *state = exchange->idempotency = malloc(sizeof *state);
    if (state) *state = (Idempotency){key, XXH3_createState()};
    if (!state || !state->hash) {
        idempotency_close(exchange);
        return fail_out_of_host_memory();
    }
    XXH3_128bits_reset(state->hash);
    add_string(state->hash, method);
    add_string(state->hash, exchange->path);
    MHD_get_connection_values(exchange->connection->http, MHD_GET_ARGUMENT_KIND, add_argument,
                              state->hash);
    add_string(state->hash, NULL);
    add_string(state->hash, request_header(exchange, HEADER_LENGTH));
    return STATUS_OK;
}

void idempotency_take_body(const Exchange *exchange, const char *bytes, size_t count) {
    if (exchange->idempotency) XXH3_128bits_update(exchange->idempotency->hash, bytes, count);
}

void idempotency_close(Exchange *exchange) {
    Idempotency *state = exchange->idempotency;
    if (!state) return;
    XXH3_freeState(state->hash);
    text_free(&state->kept);
    free(state);
    exchange->idempotency = NULL;
}

bool idempotency_is_repeat(const Exchange *exchange) {
    return exchange->idempotency &&
           receipts_know(&exchange->context.tenant->receipts, exchange->idempotency->key);
}

// Lines of the status, the content type and each header's name and value; an empty line; the body.
bool idempotency_pack(const Reply *reply, Text *text) {
    text_printf(text, "%u\n%s\n", reply->code,
                reply->content_type ? reply->content_type : CONTENT_JSON);
    for (size_t i = 0; i < reply->header_count; i++)
        text_printf(text, "%s\n%s\n", reply->headers[i].name, reply->headers[i].value);
    text_append_string(text, "\n");
    const Body *body = &reply->body;
    if (body->splice_count > 0 || body->text.size > LARGEST_KEPT_REPLY || body->text.failed)
        return false;
    text_append(text, body->text.data, body->text.size);
    return true;
}

// The reply points into the text.
static void unpack(Text *text, Reply *reply) {
    char *at = text->data;
    body_free(&reply->body);
    *reply = (Reply){.code = (unsigned)strtoul(strsep(&at, "\n"), NULL, 10)};
    reply->content_type = strsep(&at, "\n");
    for (const char *name = strsep(&at, "\n"); at && *name; name = strsep(&at, "\n"))
        reply_add_header(reply, name, "%s", strsep(&at, "\n"));
    reply_add_header(reply, "Idempotent-Replayed", "true");
    if (at) text_append(&reply->body.text, at, text->size - (size_t)(at - text->data));
}

static Status claim(Exchange *exchange, Receipt **receipt) {
    Idempotency *state = exchange->idempotency;
    const XXH128_hash_t hash = XXH3_128bits_digest(state->hash);
    Earlier earlier = {&state->kept};
    for (;;) {
        const Status status =
            receipts_claim(&exchange->context.tenant->receipts, state->key,
                           (Fingerprint){{hash.high64, hash.low64}}, receipt, &earlier);
        if (status == STATUS_PARTLY_APPLIED) {
            exchange->reply.counts_runs = true;
            exchange->reply.completed = earlier.completed;
        }
        if (status != STATUS_BUSY) return status;
        TRY(request_check_wanted(exchange));
    }
}

Status idempotency_answer(Exchange *exchange, void (*respond)(Exchange *exchange)) {
    Text *kept = &exchange->idempotency->kept;
    Receipt *receipt = NULL;
    TRY(claim(exchange, &receipt));
    if (!receipt) {
        TRY(context_save_deferred(&exchange->context));
        unpack(kept, &exchange->reply);
        exchange->status = STATUS_OK;
        return text_status(&exchange->reply.body.text);
    }
    exchange->context.receipt = receipt;
    respond(exchange);
    receipt->stopped_part_way = exchange->reply.stopped_part_way;
    // Why it was stopped would be untrue of a retry.
    const bool was_cut_off =
        exchange->status == STATUS_TIMEOUT || exchange->status == STATUS_UNAVAILABLE ||
        exchange->status == STATUS_FORBIDDEN || exchange->status == STATUS_CANCELLED;
    const bool keeps_reply =
        receipt->changes > 0 && !was_cut_off && idempotency_pack(&exchange->reply, kept);
    context_settle(&exchange->context, keeps_reply ? kept : NULL);
    return STATUS_OK;
}

#include "daemon/http/request.h"

#include "daemon/http/listener.h"
#include "protocol/element.h"

#include <microhttpd.h>

enum { LONGEST_SECONDS = 1000000000 };

// Some clients, such as nc, close their sending half right after the request and then read. Over
// TCP that looks like leaving, so a close that may have come so early is borne with for a while.
#define EARLY_CLOSE (20 * MILLISECOND)
enum { EARLY_CLOSE_GRACE_SECONDS = 2 };

const char *request_header(const Exchange *exchange, const char *name) {
    return MHD_lookup_connection_value(exchange->connection->http, MHD_HEADER_KIND, name);
}

const char *request_query(const Exchange *exchange, const char *key) {
    return json_string_value(json_object_get(exchange->query, key));
}

Status request_query_number(const Exchange *exchange, const char *key, Datatype datatype,
                            void *value) {
    const char *text = request_query(exchange, key);
    if (!text || element_parse_string(text, datatype, value) == STATUS_OK) return STATUS_OK;
    return status_about(STATUS_BAD_PARAMETER, "query parameter", key);
}

Status request_query_seconds(const Exchange *exchange, const char *key, Nanoseconds *duration) {
    if (!request_query(exchange, key)) return STATUS_OK;
    double seconds = 0;
    TRY(request_query_number(exchange, key, DATATYPE_FP64, &seconds));
    if (!(seconds >= 0 && seconds <= LONGEST_SECONDS))
        return fail(STATUS_BAD_PARAMETER, "query parameter \"%s\" must be 0 to %d seconds", key,
                    LONGEST_SECONDS);
    *duration = (Nanoseconds)(seconds * SECOND);
    return STATUS_OK;
}

bool request_may_share(const Exchange *exchange) {
    const Options *options = exchange->service->options;
    return options->allow_shared_memory && exchange->connection->admission == ADMIT_LOCAL &&
           (!options->tenants || exchange->shm_prefix[0]);
}

Status request_check_wanted(Exchange *exchange) {
    if (exchange->service->is_draining)
        return fail(STATUS_UNAVAILABLE, "the daemon is shutting down");
    // With its token gone, nobody could cancel the call.
    if (exchange->account->is_removed)
        return fail(STATUS_FORBIDDEN, "this tenant has been removed from the tenants file");
    const Nanoseconds now = clock_now();
    if (now - exchange->last_look < MILLISECOND) return STATUS_OK;
    exchange->last_look = now;
    const PeerState peer = socket_peer_state(exchange->connection->socket);
    if (peer == PEER_PRESENT) {
        exchange->last_seen = now;
        return STATUS_OK;
    }
    const bool has_left =
        peer == PEER_GONE || exchange->last_seen > exchange->received + EARLY_CLOSE;
    if (!has_left && now < exchange->received + EARLY_CLOSE_GRACE_SECONDS * SECOND)
        return STATUS_OK;
    exchange->is_abandoned = true;
    if (has_left) return fail(STATUS_TIMEOUT, "the client has left, or closed its sending half");
    return fail(STATUS_TIMEOUT,
                "the client has left, or closed its sending half: keep that open for a call of "
                "over %d seconds",
                EARLY_CLOSE_GRACE_SECONDS);
}

Status request_expect_json(Exchange *exchange, size_t bytes) {
    if (bytes == UNKNOWN_SIZE) return STATUS_OK;
    TRY(spool_check_json_size(bytes, exchange->service->options->max_json));
    return spool_expect(&exchange->json, bytes);
}

Status request_append_json(Exchange *exchange, const char *bytes, size_t count) {
    TRY(request_expect_json(exchange, exchange->json.text.size + count));
    return spool_append(&exchange->json, bytes, count);
}

Status request_parse_json(Exchange *exchange) {
    return spool_parse_json(&exchange->json, &exchange->document);
}

Status reply_listing(Exchange *exchange, Registry *registry, const char *prefix,
                     SlotDescriber *describe) {
    Text *text = reply_text(exchange);
    text_append_string(text, "[");
    TRY(registry_list(registry, prefix, &(Listing){text, describe, ","}));
    text_append_string(text, "]");
    return STATUS_OK;
}

static Status open_json(Exchange *exchange) {
    return request_expect_json(exchange, exchange->body_bytes);
}

const Receiver json_receiver = {.open = open_json, .write = request_append_json};

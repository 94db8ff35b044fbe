#include "daemon/http/exchange.h"

#include "daemon/http/request.h"
#include "daemon/http/routes.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define LONGEST_DISCARD (10 * SECOND)

enum { LARGEST_DISCARDED_BODY = 16 << 20 };

Exchange *exchange_create(Service *service, struct MHD_Connection *connection, const char *path) {
    Exchange *exchange = malloc(sizeof *exchange + strlen(path) + 1);
    if (!exchange) return NULL;
    Tenant *tenant = &service->account.tenant;
    *exchange = (Exchange){.service = service,
                           .account = &service->account,
                           .tenant = tenant,
                           .json.tenant = tenant,
                           .held.tenant = tenant,
                           .start = clock_now(),
                           .connection = connection,
                           .route = route_at(route_count() - 1)};
    memcpy(exchange->path, path, strlen(path) + 1);
    service->requests_in_flight++;
    return exchange;
}

// Lets go of all but the reply.
static void release_request(Exchange *exchange) {
    const Receiver *receiver = exchange->route->receiver;
    if (exchange->state && receiver->close) receiver->close(exchange);
    free(exchange->state);
    exchange->state = NULL;
    inflater_close(exchange->inflater);
    exchange->inflater = NULL;
    json_decref(exchange->query);
    exchange->query = NULL;
    json_document_free(&exchange->document);
    spool_free(&exchange->json);
    spool_free(&exchange->held);
}

static void record(Exchange *exchange, Status status) {
    if (status == STATUS_OK) return;
    exchange->status = status;
    exchange->discard_deadline = clock_now() + LONGEST_DISCARD;
    reply_set_error(&exchange->reply, status);
    release_request(exchange);
}

static bool answer(Exchange *exchange) {
    Traffic *traffic = &exchange->account->traffic;
    release_request(exchange);
    traffic->received_bytes += exchange->wire_bytes;
    traffic_add_request(&traffic->routes[exchange->route - route_at(0)], exchange->status,
                        clock_now() - exchange->start);
    return reply_queue(&exchange->reply, exchange->connection, &traffic->sent_bytes);
}

static Status check_admission(const Exchange *exchange) {
    const Admission admission = exchange->admission;
    const Service *service = exchange->service;
    const Audience audience = exchange->route->audience;
    Backend *backend = service->device.backend;
    if (backend->has_failed(backend)) return fail(STATUS_DEVICE_FAILED, "the device has failed");
    if (service->is_draining && audience != FOR_LIVENESS)
        return fail(STATUS_UNAVAILABLE, "the daemon is shutting down");
    if (admission == ADMIT_PROBES && audience < FOR_READINESS)
        return fail(STATUS_BUSY, "the limit of %zu connections is reached (--max-connections)",
                    service->options->max_connections);
    if (admission == ADMIT_MONITORING && audience < FOR_MONITORING)
        return fail(STATUS_NOT_FOUND, "this address serves only /metrics and the health probes");
    return STATUS_OK;
}

static Status check_body_size(const Exchange *exchange, size_t bytes) {
    if (bytes <= exchange->service->max_body) return STATUS_OK;
    return fail(STATUS_TOO_LARGE, "the body is over the limit of %zu bytes (--max-body)",
                exchange->service->max_body);
}

static Status open_receiver(Exchange *exchange) {
    const Receiver *receiver = exchange->route->receiver;
    if (receiver->state_size > 0) {
        exchange->state = calloc(1, receiver->state_size);
        if (!exchange->state) return fail_out_of_host_memory();
    }
    return receiver->open ? receiver->open(exchange) : STATUS_OK;
}

static Status open_body(Exchange *exchange) {
    const Receiver *receiver = exchange->route->receiver;
    if (exchange->body_bytes != UNKNOWN_SIZE) TRY(check_body_size(exchange, exchange->body_bytes));
    TRY(inflater_open(request_header(exchange, "Content-Encoding"), &exchange->inflater));
    if (exchange->inflater) exchange->body_bytes = UNKNOWN_SIZE;
    if (!receiver) return STATUS_OK;
    exchange->is_holding = exchange->body_bytes == UNKNOWN_SIZE && receiver->needs_length &&
                           receiver->needs_length(exchange);
    return exchange->is_holding ? STATUS_OK : open_receiver(exchange);
}

static Status open_request(Exchange *exchange, const char *method) {
    Path path;
    Status routed = path_parse(&path, exchange->path);
    if (routed == STATUS_OK) routed = route_find(exchange, method, &path);
    TRY(check_admission(exchange));
    TRY(routed);
    TRY(query_parse(exchange->connection, &exchange->query));
    if (exchange->route->query_keys)
        TRY(json_check_keys(exchange->query, "query parameter", exchange->route->query_keys));
    return open_body(exchange);
}

// The library has refused a Content-Length that is no number.
static size_t declared_length(const Exchange *exchange) {
    if (request_header(exchange, "Transfer-Encoding")) return UNKNOWN_SIZE;
    const char *length = request_header(exchange, "Content-Length");
    return length ? min_size(strtoull(length, NULL, 10), UNKNOWN_SIZE - 1) : 0;
}

bool exchange_begin(Exchange *exchange, const char *method, Admission admission) {
    const size_t length = exchange->body_bytes = declared_length(exchange);
    if (admission == ADMIT_PROBES) reply_add_header(&exchange->reply, "Connection", "close");
    exchange->admission = admission;
    exchange->reply.is_for_head = strcmp(method, "HEAD") == 0;
    record(exchange, open_request(exchange, method));
    if (exchange->status == STATUS_OK || length == 0) return true;
    const char *expect = request_header(exchange, "Expect");
    exchange->refused_early = admission == ADMIT_PROBES ||
                              (expect && strcasecmp(expect, "100-continue") == 0) ||
                              (length != UNKNOWN_SIZE && length > LARGEST_DISCARDED_BODY);
    return !exchange->refused_early || answer(exchange);
}

static Status take_decoded(void *context, const void *bytes, size_t count) {
    Exchange *exchange = context;
    const Receiver *receiver = exchange->route->receiver;
    exchange->decoded_bytes += count;
    TRY(check_body_size(exchange, max_size(exchange->decoded_bytes, exchange->wire_bytes)));
    if (!receiver || count == 0) return STATUS_OK;
    return exchange->is_holding ? spool_append(&exchange->held, bytes, count)
                                : receiver->write(exchange, bytes, count);
}

bool exchange_receive(Exchange *exchange, const char *bytes, size_t count) {
    exchange->wire_bytes += count;
    if (exchange->status != STATUS_OK) return clock_now() < exchange->discard_deadline;
    const Sink sink = {take_decoded, exchange};
    record(exchange, exchange->inflater ? inflater_write(exchange->inflater, bytes, count, sink)
                                        : take_decoded(exchange, bytes, count));
    return true;
}

static Status replay_held_body(Exchange *exchange) {
    const Text *held = &exchange->held.text;
    TRY(open_receiver(exchange));
    if (held->size > 0) TRY(exchange->route->receiver->write(exchange, held->data, held->size));
    spool_free(&exchange->held);
    return STATUS_OK;
}

static Status respond(Exchange *exchange) {
    if (exchange->inflater) TRY(inflater_finish(exchange->inflater));
    exchange->body_bytes = exchange->decoded_bytes;
    if (exchange->is_holding) TRY(replay_held_body(exchange));
    TRY(exchange->route->respond(exchange));
    return text_status(&exchange->reply.body.text);
}

bool exchange_finish(Exchange *exchange) {
    if (exchange->status == STATUS_OK) record(exchange, respond(exchange));
    return answer(exchange);
}

void exchange_destroy(Exchange *exchange) {
    release_request(exchange);
    body_free(&exchange->reply.body);
    exchange->service->requests_in_flight--;
    free(exchange);
}

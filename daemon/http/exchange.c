#include "daemon/http/exchange.h"

#include "daemon/http/admission.h"
#include "daemon/http/idempotency.h"
#include "daemon/http/routes.h"
#include "daemon/http/session_routes.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define LONGEST_DISCARD (2 * SECOND)

enum { LARGEST_DISCARDED_BODY = 16 << 20, USUAL_REPLY_BYTES = 1000, LARGE_REPLY_BYTES = 64 << 10 };

static Status check_wanted(void *exchange) {
    return request_check_wanted(exchange);
}

Exchange *exchange_create(Service *service, Connection *connection, const char *path) {
    Exchange *exchange = malloc(sizeof *exchange + strlen(path) + 1);
    if (!exchange) return NULL;
    Tenant *tenant = &service->accounts.anonymous->tenant;
    const Nanoseconds now = clock_now();
    *exchange = (Exchange){.service = service,
                           .account = service->accounts.anonymous,
                           .context = {tenant, .check_wanted = check_wanted, .client = exchange,
                                       .flow = &connection->flow, .arrival = now},
                           .json.tenant = tenant,
                           .held.tenant = tenant,
                           .start = now,
                           .connection = connection,
                           .route = route_at(route_count() - 1)};
    memcpy(exchange->path, path, strlen(path) + 1);
    service->requests_in_flight++;
    return exchange;
}

// Lets go of all but the reply.
static void release_request(Exchange *exchange) {
    const Receiver *receiver = exchange->route->receiver;
    context_drop_draft(&exchange->context);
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

static Traffic *count_request(const Exchange *exchange) {
    Traffic *traffic = &exchange->account->traffic;
    traffic->received_bytes += exchange->wire_bytes;
    traffic_add_request(&traffic->routes[exchange->route - route_at(0)], exchange->status,
                        clock_now() - exchange->start);
    return traffic;
}

static bool answer(Exchange *exchange) {
    Reply *reply = &exchange->reply;
    const size_t timeout = exchange->service->options->reply_timeout;
    release_request(exchange);
    reply_charge_settle(&exchange->reply_charge, &reply->body);
    reply_add_header(reply, EPOCH_HEADER, "%s", exchange->service->epoch);
    if (exchange->ends_connection) reply_add_header(reply, "Connection", "close");
    const size_t bytes = body_most_size(&reply->body);
    connection_enter(exchange->connection, SENDING, transfer_deadline(clock_now(), timeout, bytes));
    if (bytes > LARGE_REPLY_BYTES) connection_limit_silence(exchange->connection, timeout);
    return reply_queue(reply, exchange->connection->http, &count_request(exchange)->sent_bytes);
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

static Status read_durability(Exchange *exchange) {
    const char *asked = request_header(exchange, DURABILITY_HEADER);
    exchange->context.defers = exchange->service->options->defers;
    if (!asked) return STATUS_OK;
    return status_about(durability_parse(asked, &exchange->context.defers), "header",
                        DURABILITY_HEADER);
}

static Status open_request(Exchange *exchange, const char *method) {
    const Status keyed = idempotency_open(exchange, method);
    Path path;
    Status routed = keyed == STATUS_OK ? path_parse(&path, exchange->path) : keyed;
    if (routed == STATUS_OK) routed = route_find(exchange, method, &path);
    const Status admitted = admit_request(exchange);
    if (admitted != STATUS_OK) idempotency_close(exchange);
    TRY(admitted);
    exchange->context.may_share = request_may_share(exchange);
    TRY(routed);
    TRY(read_durability(exchange));
    TRY(request_join_session(exchange));
    TRY(query_parse(exchange->connection->http, &exchange->query));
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

static void await_body(Exchange *exchange) {
    const size_t timeout = exchange->service->options->body_timeout;
    const Nanoseconds stalled = seconds_from_now(timeout);
    const Nanoseconds behind = transfer_deadline(exchange->start, timeout, exchange->wire_bytes);
    connection_enter(exchange->connection, AWAITING_BODY, stalled < behind ? stalled : behind);
}

static bool has_much_left(const Exchange *exchange) {
    const size_t length = exchange->declared_bytes;
    return (length == UNKNOWN_SIZE ? exchange->discarded_bytes : length - exchange->wire_bytes) >
           LARGEST_DISCARDED_BODY;
}

bool exchange_begin(Exchange *exchange, const char *method) {
    exchange->declared_bytes = exchange->body_bytes = declared_length(exchange);
    exchange->reply.is_for_head = strcmp(method, "HEAD") == 0;
    connection_enter(exchange->connection, WORKING, INT64_MAX);
    record(exchange, open_request(exchange, method));
    await_body(exchange);
    if (exchange->status == STATUS_OK || exchange->declared_bytes == 0 ||
        idempotency_is_repeat(exchange))
        return true;
    const char *expect = request_header(exchange, "Expect");
    exchange->refused_early = exchange->ends_connection || has_much_left(exchange) ||
                              (expect && strcasecmp(expect, "100-continue") == 0);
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
    const Sink sink = {take_decoded, exchange};
    connection_enter(exchange->connection, WORKING, INT64_MAX);
    exchange->wire_bytes += count;
    idempotency_take_body(exchange, bytes, count);
    if (exchange->status != STATUS_OK)
        exchange->discarded_bytes += count;
    else
        record(exchange, exchange->inflater ? inflater_write(exchange->inflater, bytes, count, sink)
                                            : take_decoded(exchange, bytes, count));
    await_body(exchange);
    if (exchange->status == STATUS_OK) return true;
    if (idempotency_is_repeat(exchange) && exchange->wire_bytes <= exchange->service->max_body)
        return true;
    return !has_much_left(exchange) && clock_now() < exchange->discard_deadline;
}

bool exchange_interrupt(Exchange *exchange) {
    if (exchange->connection->stage != AWAITING_BODY) return false;
    if (exchange->status == STATUS_OK && exchange->connection->is_overdue)
        record(exchange,
               fail(STATUS_TIMEOUT,
                    "the body stalled, or fell behind 64 KiB a second, for %zu s (--body-timeout)",
                    exchange->service->options->body_timeout));
    if (exchange->status == STATUS_OK) return false;
    count_request(exchange);
    connection_interrupt(exchange->connection, exchange->reply.code, exchange->service->epoch,
                         &exchange->reply.body.text);
    return true;
}

static Status replay_held_body(Exchange *exchange) {
    const Text *held = &exchange->held.text;
    TRY(open_receiver(exchange));
    if (held->size > 0) TRY(exchange->route->receiver->write(exchange, held->data, held->size));
    spool_free(&exchange->held);
    return STATUS_OK;
}

static Status run_handler(Exchange *exchange) {
    reply_charge_open(&exchange->reply_charge, &exchange->context, &exchange->reply.body);
    // So that a short reply cannot fail once something has changed.
    text_reserve(reply_text(exchange), USUAL_REPLY_BYTES);
    TRY(text_status(reply_text(exchange)));
    if (exchange->inflater) TRY(inflater_finish(exchange->inflater));
    exchange->body_bytes = exchange->decoded_bytes;
    if (exchange->is_holding) TRY(replay_held_body(exchange));
    TRY(exchange->route->respond(exchange));
    return text_status(reply_text(exchange));
}

// A refusal would say that nothing has changed.
static void respond(Exchange *exchange) {
    if (exchange->status != STATUS_OK) return;
    Status status = run_handler(exchange);
    if (status != STATUS_OK && exchange->context.commits > 0 && !exchange->reply.stopped_part_way) {
        status_prefix_message("the request was applied, and only its reply failed: ");
        status = STATUS_ALREADY_APPLIED;
    }
    record(exchange, status);
}

bool exchange_finish(Exchange *exchange) {
    connection_enter(exchange->connection, WORKING, INT64_MAX);
    exchange->received = clock_now();
    if (exchange->idempotency)
        record(exchange, idempotency_answer(exchange, respond));
    else
        respond(exchange);
    return answer(exchange);
}

void exchange_destroy(Exchange *exchange) {
    release_request(exchange);
    body_free(&exchange->reply.body);
    reply_charge_close(&exchange->reply_charge);
    idempotency_close(exchange);
    exchange->service->requests_in_flight--;
    free(exchange);
}

// The caller's calls that are waiting or running.
#include "daemon/http/routes.h"
#include "protocol/number_text.h"

#include <inttypes.h>

// A copy, since the scheduler's mutex is not held while text grows.
typedef struct {
    uint64_t number;
    bool is_running;
    uint64_t priority;
    Nanoseconds arrival;
    Nanoseconds device_time;
    char model[MAX_NAME_BYTES + 1];
    char id[MAX_NAME_BYTES + 1];
} Listed;

typedef struct {
    Listed *items;
    size_t capacity;
    size_t count; // those beyond the capacity too
} Calls;

// One that does not fit is left empty.
static void copy_name(char to[static MAX_NAME_BYTES + 1], const char *name) {
    stpcpy(to, name && strnlen(name, MAX_NAME_BYTES + 1) <= MAX_NAME_BYTES ? name : "");
}

static void copy_ticket(void *context, const Ticket *ticket) {
    Calls *calls = context;
    if (calls->count++ >= calls->capacity) return;
    Listed *call = &calls->items[calls->count - 1];
    call->number = ticket->number;
    call->is_running = ticket->state == TICKET_RUNNING;
    call->priority = ticket->turn.priority;
    call->arrival = ticket->arrival;
    call->device_time = ticket->device_time;
    copy_name(call->model, ticket->model);
    copy_name(call->id, ticket->id);
}

static void print_call(Text *text, const Listed *call, Nanoseconds now) {
    text_separate(text);
    text_printf(text, "{\"id\":\"%" PRIu64 "\",\"model\":", call->number);
    text_append_quoted(text, call->model);
    if (call->id[0]) text_append_string(text, ",\"request_id\":");
    if (call->id[0]) text_append_quoted(text, call->id);
    text_printf(text,
                ",\"state\":\"%s\",\"priority\":%" PRIu64 ",\"age\":%.6f,\"device_seconds\":%.6f}",
                call->is_running ? "running" : "queued", call->priority,
                call->arrival ? (double)(now - call->arrival) / SECOND : 0,
                (double)call->device_time / SECOND);
}

Status list_requests(Exchange *exchange) {
    enum { ROOM_FOR_ARRIVALS = 64 };
    Tenant *tenant = exchange->context.tenant;
    Calls calls = {.count = tenant->queue.tally.queued};
    do {
        free(calls.items);
        const size_t capacity = calls.count + ROOM_FOR_ARRIVALS;
        calls = (Calls){malloc(capacity * sizeof *calls.items), capacity};
        if (!calls.items) return fail_out_of_host_memory();
        scheduler_visit(&tenant->device->scheduler, &tenant->queue, copy_ticket, &calls);
    } while (calls.count > calls.capacity);
    Text *text = reply_text(exchange);
    const Nanoseconds now = clock_now();
    text_append_string(text, "{\"requests\":[");
    for (size_t i = 0; i < calls.count; i++) print_call(text, &calls.items[i], now);
    text_append_string(text, "]}");
    free(calls.items);
    return STATUS_OK;
}

Status cancel_request(Exchange *exchange) {
    Tenant *tenant = exchange->context.tenant;
    const char *end = exchange->name + strlen(exchange->name);
    uint64_t number = 0;
    if (number_parse_uint64(exchange->name, end, &number) != end ||
        !scheduler_cancel(&tenant->device->scheduler, &tenant->queue, number))
        return fail(STATUS_NOT_FOUND,
                    "no request \"%s\" is waiting or running; GET /v2/requests lists them",
                    exchange->name);
    text_append_string(reply_text(exchange), "{}");
    return STATUS_OK;
}

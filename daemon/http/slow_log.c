#include "daemon/http/slow_log.h"

#include "daemon/system/log.h"

// Under overload every call is slow, and the log must not add to that.
enum { MOST_LINES_A_SECOND = 10 };

static double milliseconds(Nanoseconds time) {
    return (double)time / MILLISECOND;
}

static bool may_log(Traffic *traffic, Nanoseconds now) {
    const uint64_t second = (uint64_t)(now / SECOND);
    if (atomic_exchange(&traffic->slow_second, second) != second) traffic->slow_in_second = 0;
    return traffic->slow_in_second++ < MOST_LINES_A_SECOND;
}

static const char *outcome_of(const Exchange *exchange) {
    return exchange->is_abandoned ? "client left" : status_code(exchange->status);
}

void slow_log_consider(const Exchange *exchange, const Job *job, Nanoseconds received) {
    const Nanoseconds limit = (Nanoseconds)exchange->service->options->slow_request * MILLISECOND;
    const Nanoseconds now = clock_now();
    if (limit == 0 || received == 0 || now - exchange->start < limit) return;
    Traffic *traffic = &exchange->account->traffic;
    traffic->slow_calls++;
    if (!may_log(traffic, now)) return;
    const Ticket *ticket = &job->ticket;
    Text line = {0};
    text_printf(&line,
                "slow call (%s): %.1f ms, with %.1f receiving, %.1f queued and %.1f on the device",
                outcome_of(exchange), milliseconds(now - exchange->start),
                milliseconds(received - exchange->start), milliseconds(ticket->queue_time),
                milliseconds(ticket->device_time));
    if (job->batch_rows > 0) text_printf(&line, ", in a batch of %zu", job->batch_rows);
    if (job->repeat > 1) text_printf(&line, ", in %zu runs", (size_t)job->completed);
    const char *const names[][2] = {
        {"tenant", exchange->account->name}, {"model", ticket->model}, {"id", ticket->id}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!names[i][1]) continue;
        text_printf(&line, "; %s ", names[i][0]);
        text_append_quoted(&line, names[i][1]);
    }
    if (!line.failed) log_line("%s", line.data);
    text_free(&line);
}

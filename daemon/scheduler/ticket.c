#include "daemon/scheduler/ticket.h"

#include <inttypes.h>

Status ticket_check_quickly(const Ticket *ticket, Nanoseconds now) {
    if (atomic_load_explicit(&ticket->is_cancelled, memory_order_relaxed))
        return fail(STATUS_CANCELLED, "the request was cancelled");
    if (now < ticket_deadline(ticket)) return STATUS_OK;
    return fail(STATUS_TIMEOUT, "the request's \"timeout\" of %" PRId64 " microseconds has passed",
                ticket->timeout / MICROSECOND);
}

Status ticket_check(const Ticket *ticket) {
    TRY(ticket_check_quickly(ticket, clock_now()));
    return ticket->check_wanted ? ticket->check_wanted(ticket->client) : STATUS_OK;
}

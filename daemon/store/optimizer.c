#include "daemon/store/optimizer.h"

#define CHECK_INTERVAL (500 * MILLISECOND)

Status optimizer_open(Tenant *tenant, const char *name, Optimizer **optimizer) {
    Slot *slot = NULL;
    TRY(registry_open(&tenant->optimizers, name, ACCESS_WRITE, &slot));
    *optimizer = (Optimizer *)slot;
    return STATUS_OK;
}

Status optimizer_check_exists(const Optimizer *optimizer) {
    if (optimizer->slot.exists) return STATUS_OK;
    return fail(STATUS_NOT_FOUND, "there is no optimizer \"%s\"", optimizer->slot.name);
}

Status optimizer_await_step(const Context *context, const Optimizer *optimizer, StepWait wait) {
    Tenant *tenant = context->tenant;
    const uint64_t restarts = optimizer->restarts;
    const Nanoseconds end = clock_now() + wait.timeout;
    Nanoseconds next_check = clock_now() + CHECK_INTERVAL;
    for (Nanoseconds now = clock_now(); optimizer->shown.step < wait.step && now < end;
         now = clock_now()) {
        if (tenant->is_closing) return fail(STATUS_UNAVAILABLE, "the daemon is shutting down");
        if (now >= next_check) {
            TRY(context_check_wanted(context));
            next_check = now + CHECK_INTERVAL;
        }
        const struct timespec until = clock_timespec(next_check < end ? next_check : end);
        pthread_cond_clockwait(&tenant->optimizer_changed, &tenant->optimizers.mutex,
                               CLOCK_MONOTONIC, &until);
        if (optimizer->restarts != restarts)
            return fail(STATUS_CONFLICT, "optimizer \"%s\" was reset or deleted during the wait",
                        optimizer->slot.name);
    }
    return STATUS_OK;
}

void optimizer_empty(Slot *slot) {
    Optimizer *optimizer = (Optimizer *)slot;
    round_destroy(optimizer->round);
    definition_free(&optimizer->definition);
}

#include "daemon/service/housekeeper.h"

#include "daemon/service/expiry.h"
#include "daemon/service/sessions.h"

#define TICK (250 * MILLISECOND)

static void delete_expired(Accounts *accounts, Nanoseconds uptime) {
    for (Account *account = accounts->first; account; account = account->next) {
        sessions_expire(&account->tenant);
        tensors_expire(&account->tenant, uptime);
    }
}

static void *keep_house(void *context) {
    Housekeeper *housekeeper = context;
    const Nanoseconds start = clock_now();
    for (;;) {
        const struct timespec next = clock_timespec(clock_now() + TICK);
        if (sem_clockwait(&housekeeper->stop, CLOCK_MONOTONIC, &next) == 0) return NULL;
        delete_expired(housekeeper->accounts, clock_now() - start);
    }
}

Status housekeeper_start(Housekeeper *housekeeper, Accounts *accounts) {
    *housekeeper = (Housekeeper){accounts};
    delete_expired(accounts, NEVER);
    sem_init(&housekeeper->stop, 0, 0);
    const bool has_started =
        pthread_create(&housekeeper->thread, NULL, keep_house, housekeeper) == 0;
    housekeeper->is_running = has_started;
    return has_started ? STATUS_OK : fail_out_of_host_memory();
}

void housekeeper_stop(Housekeeper *housekeeper) {
    if (!housekeeper->is_running) return;
    sem_post(&housekeeper->stop);
    pthread_join(housekeeper->thread, NULL);
    housekeeper->is_running = false;
}

// On whose behalf a command runs. It is passed along, so any thread can do the work.
#pragma once

#include "daemon/store/tenant.h"

// Zero but for `tenant` suits the daemon's own work.
typedef struct {
    Tenant *tenant;
    bool may_share; // whether the client may use shared memory
    // Fails once nobody wants the answer. It may be NULL, and is asked under a table's mutex too.
    Status (*check_wanted)(void *client);
    void *client;

    Receipt *receipt; // of its idempotency key, if it has one
    uint64_t commits;
    bool holds_gate; // from its last commit until its receipt has the reply
} Context;

// Ends the command's receipt, which keeps the reply unless that is NULL.
void context_settle(Context *context, const Text *reply);

static inline Status context_check_wanted(const Context *context) {
    return context->check_wanted ? context->check_wanted(context->client) : STATUS_OK;
}

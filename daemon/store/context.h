// On whose behalf a command runs. It is passed along, so any thread can do the work.
#pragma once

#include "daemon/store/journal.h"

// Zero but for `tenant` suits the daemon's own work.
struct Context {
    Tenant *tenant;
    bool may_share; // whether the client may use shared memory
    // Fails once nobody wants the answer. It may be NULL, and is asked under a table's mutex too.
    Status (*check_wanted)(void *client);
    void *client;
    Flow *flow;            // its connection's; may be NULL
    Nanoseconds arrival;   // of its request
    Session *session;      // owns what it creates; may be NULL
    const Session *reaped; // if there is one, it may change only what that owns
    bool defers;           // its changes may wait for the next checkpoint
    bool cannot_wait;      // for a checkpoint, so it defers what would have to

    Receipt *receipt; // of its idempotency key, if it has one
    uint64_t commits;
    bool holds_gate; // from its last commit until its receipt has the reply
    Draft *draft;
};

// Lets large data go to the disk while the rest of it arrives. The entry's tensors fill in order,
// and the second says how many bytes are on the device in all.
Status context_expect_data(Context *context, const Entry *entry);
void context_note_arrival(const Context *context, size_t bytes);
// At the end of a command that had data, and before that is freed.
void context_drop_draft(Context *context);

// For a synced request that repeats one which may have been deferred.
Status context_save_deferred(const Context *context);

// Ends the command's receipt, which keeps the reply unless that is NULL.
void context_settle(Context *context, const Text *reply);

static inline Status context_check_wanted(const Context *context) {
    return context->check_wanted ? context->check_wanted(context->client) : STATUS_OK;
}

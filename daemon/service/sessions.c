#include "daemon/service/sessions.h"

#include "daemon/service/reaping.h"
#include "daemon/store/transaction.h"
#include "protocol/array.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

Status session_new_id(SessionId *id) {
    uint64_t words[2];
    if (getentropy(words, sizeof words) != 0)
        return fail(STATUS_INTERNAL, "the system gives no random numbers");
    snprintf(id->text, sizeof id->text, "%016" PRIx64 "%016" PRIx64, words[0], words[1]);
    return STATUS_OK;
}

static Status change_locked(Transaction *transaction, SessionChange change) {
    if (!change.terms && !change.session->slot.exists)
        return fail_no_session(change.session->slot.name);
    TRY(transaction_add(transaction, (Change){CHANGE_SESSION, .session = change}));
    return transaction_commit(transaction);
}

static Status change_session(Transaction *transaction, void *terms) {
    Registry *sessions = &transaction->context->tenant->sessions;
    Slot *slot = NULL;
    TRY((terms ? registry_pin_if_room : registry_pin)(sessions, transaction->entry->name, &slot));
    slot_lock(slot, ACCESS_WRITE);
    transaction->slot = slot;
    const Status status = change_locked(transaction, (SessionChange){(Session *)slot, terms});
    slot_close(slot);
    return status;
}

Status session_open(Context *context, const char *id, const SessionTerms *terms) {
    return transact(context, &(Entry){ENTRY_OPEN_SESSION, id, terms->label, .ttl = terms->ttl},
                    change_session, (void *)terms);
}

Status session_end(Context *context, const char *id) {
    return transact(context, &(Entry){ENTRY_END_SESSION, id}, change_session, NULL);
}

static Status commit_nothing(Transaction *transaction, void *unused) {
    (void)unused;
    return transaction_commit(transaction);
}

// A command with a key may commit only once, so that comes last, and the work has its own context.
Status session_delete(Context *context, const char *id) {
    Tenant *tenant = context->tenant;
    Slot *slot = NULL;
    TRY(registry_pin(&tenant->sessions, id, &slot));
    const Status status = session_end(&(Context){tenant}, id);
    if (status == STATUS_OK) session_reap((Session *)slot, true);
    slot_unpin(slot);
    TRY(status);
    return context->receipt ? transact(context, &(Entry){ENTRY_NOTHING}, commit_nothing, NULL)
                            : STATUS_OK;
}

static bool has_expired(const Session *session, Nanoseconds now) {
    return session->slot.exists && session->connections == 0 &&
           now - session->last_seen >= session->terms.ttl;
}

typedef struct {
    Session *session;
    bool is_to_end;
} Due;

void sessions_expire(Tenant *tenant) {
    const Nanoseconds now = clock_now();
    Due *all = NULL;
    size_t count = 0;
    registry_lock(&tenant->sessions);
    for (Slot *slot = tenant->sessions.slots; slot; slot = slot->hh.next) {
        const Due due = {(Session *)slot, has_expired((Session *)slot, now)};
        // Only a commit can take a holder away.
        const bool may_be_free =
            !slot->exists && due.session->things && due.session->reaped_at != tenant->last_commit;
        if (!due.is_to_end && !may_be_free) continue;
        const Status status = ARRAY_APPEND(all, count, due);
        if (status == STATUS_OK) slot->pins++;
    }
    registry_unlock(&tenant->sessions);
    for (const Due *due = all; due < all + count; due++) {
        if (!due->is_to_end ||
            session_end(&(Context){tenant}, due->session->slot.name) == STATUS_OK)
            session_reap(due->session, false);
        slot_unpin(&due->session->slot);
    }
    free(all);
}

#include "daemon/store/session.h"

#include "daemon/store/tenant.h"

#include <utlist.h>

Status session_attach(Tenant *tenant, const char *id, Session **attached) {
    registry_lock(&tenant->sessions);
    Session *session = *attached = (Session *)registry_find(&tenant->sessions, id);
    if (session) {
        session->slot.pins++;
        session->connections++;
    }
    registry_unlock(&tenant->sessions);
    return session ? STATUS_OK : fail_no_session(id);
}

void session_detach(Session *session) {
    Registry *sessions = session->slot.registry;
    registry_lock(sessions);
    session->connections--;
    session->last_seen = clock_now();
    slot_unpin_locked(&session->slot);
    registry_unlock(sessions);
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): utlist's macros
void slot_set_owner(Slot *slot, Session *owner) {
    Session *former = slot->owner;
    if (owner == former) return;
    Registry *sessions = &slot->registry->tenant->sessions;
    registry_lock(sessions);
    if (former) DL_DELETE2(former->things, slot, previous_owned, next_owned);
    if (former) slot_unpin_locked(&former->slot);
    if (owner) DL_APPEND2(owner->things, slot, previous_owned, next_owned);
    if (owner) owner->slot.pins++;
    slot->owner = owner;
    registry_unlock(sessions);
}

void slot_set_exists(Slot *slot, bool exists, Session *owner) {
    if (exists == slot->exists) return;
    slot->exists = exists;
    if (exists) slot->created = clock_now();
    slot_set_owner(slot, exists ? owner : NULL);
}

bool slot_is_orphan(const Slot *slot) {
    if (!slot->owner) return false;
    Registry *sessions = slot->owner->slot.registry;
    registry_lock(sessions);
    const bool has_ended = !slot->owner->slot.exists;
    registry_unlock(sessions);
    return has_ended;
}

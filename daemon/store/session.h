// A client's session, which owns the tensors, optimizers and models that were created under it.
//
// Its slot exists until the session ends. Each thing that it owns pins the slot, so an ended
// session stays in the table until its last thing has gone. The table's mutex guards the list of
// those.
#pragma once

#include "daemon/store/registry.h"
#include "protocol/name.h"

typedef struct {
    char label[MAX_NAME_BYTES + 1];
    Nanoseconds ttl;
} SessionTerms;

struct Session {
    Slot slot;
    SessionTerms terms;
    Slot *things;
    size_t connections;    // that have named it, and are open; under the mutex, as is the next
    Nanoseconds last_seen; // when it was opened or restored, or such a connection closed
    _Atomic Nanoseconds device_time;
    _Atomic uint64_t reaped_at; // the tenant's last commit, when its things were last looked at
};

// For a connection that names it: it then lives at least until the second.
Status session_attach(Tenant *tenant, const char *id, Session **attached);
void session_detach(Session *session);

// A thing that comes into being gets the owner, which may be NULL, and one that goes loses its own.
void slot_set_exists(Slot *slot, bool exists, Session *owner);
void slot_set_owner(Slot *slot, Session *owner);
// Whether its owner has ended, so that it only waits to be deleted.
bool slot_is_orphan(const Slot *slot);

#define fail_no_session(id)                                                                        \
    fail(STATUS_NOT_FOUND, "there is no session \"%.255s\"; it may have ended", id)

// Opening and ending sessions, and deleting what an ended one owns.
#pragma once

#include "daemon/store/context.h"
#include "daemon/store/session.h"

typedef struct {
    char text[33];
} SessionId;

Status session_new_id(SessionId *id);
// Neither is ever deferred.
Status session_open(Context *context, const char *id, const SessionTerms *terms);
Status session_end(Context *context, const char *id);

// Ends it, and deletes what it owns and nothing else holds.
Status session_delete(Context *context, const char *id);
// Does that for each whose ttl has passed, and for those whose things have lost their holders.
void sessions_expire(Tenant *tenant);

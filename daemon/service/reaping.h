#pragma once

#include "daemon/store/session.h"

// Deletes what an ended session owns, and ends its exports. What something else holds stays, for a
// later call. Unless `may_wait`, so does what is in use, or cannot go before a checkpoint.
void session_reap(Session *session, bool may_wait);

#pragma once

#include "daemon/http/exchange.h"
#include "daemon/store/session.h"

#define SESSION_HEADER "Tensord-Session"

// Gives the context the session that the request names, if any, and ties it to the connection.
Status request_join_session(Exchange *exchange);

// The members of its object.
void session_describe(Text *text, const char *id, const char *label, Nanoseconds ttl);

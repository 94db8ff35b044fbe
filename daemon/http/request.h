// What a handler can ask of its request.
#pragma once

#include "daemon/http/exchange.h"

// Each is NULL if it is not there.
const char *request_header(const Exchange *exchange, const char *name);
const char *request_query(const Exchange *exchange, const char *key);

// These leave the value alone if the query lacks the key.
Status request_query_number(const Exchange *exchange, const char *key, Datatype datatype,
                            void *value);
Status request_query_seconds(const Exchange *exchange, const char *key, Nanoseconds *duration);

// Whether this client may use shared memory.
bool request_may_share(const Exchange *exchange);

// Fails once the client has left, its tenant has been removed or the daemon is draining.
Status request_check_wanted(Exchange *exchange);

// Gathers JSON in `exchange->json`, within --max-json. `bytes` may be UNKNOWN_SIZE.
Status request_expect_json(Exchange *exchange, size_t bytes);
Status request_append_json(Exchange *exchange, const char *bytes, size_t count);
// Parses it into `exchange->document`.
Status request_parse_json(Exchange *exchange);

// For a body that is all JSON.
extern const Receiver json_receiver;

// Appends a JSON array of the names that start so.
Status reply_listing(Exchange *exchange, Registry *registry, const char *prefix,
                     SlotDescriber *describe);

static inline Text *reply_text(Exchange *exchange) {
    return &exchange->reply.body.text;
}

// Applies a request that has an Idempotency-Key at most once.
//
// The key is claimed only when the whole request has arrived, so a first attempt that stalls holds
// up no second. A repeat is therefore received like any request, and even refused like one; only
// its reply is the first's.
#pragma once

#include "daemon/http/exchange.h"

// Before the path is taken apart. It does nothing without a key, or for a request that only reads.
Status idempotency_open(Exchange *exchange, const char *method);
void idempotency_take_body(const Exchange *exchange, const char *bytes, size_t count);
void idempotency_close(Exchange *exchange);

// Whether the key has been seen, so that a refusal has to wait for the end of the body.
bool idempotency_is_repeat(const Exchange *exchange);

// A reply as a receipt keeps it. False if it is too large.
bool idempotency_pack(const Reply *reply, Text *text);

// Fills in the reply: by `respond`, or as it was the first time.
Status idempotency_answer(Exchange *exchange, void (*respond)(Exchange *exchange));

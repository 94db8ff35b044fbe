// A part of a request that has to be held on the host, such as its JSON, and what is built from it.
// What goes beyond HOST_ALLOWANCE is charged to the tenant.
#pragma once

#include "daemon/store/tenant.h"
#include "protocol/json_document.h"

// Zero but for `tenant` is an empty one.
typedef struct {
    Tenant *tenant;
    Text text;
    size_t expected; // of the text
    size_t built;    // from it
    size_t charged;
} Spool;

// Charges and reserves room for `size` bytes in all.
Status spool_expect(Spool *spool, size_t size);
Status spool_append(Spool *spool, const void *bytes, size_t count);
// For what is built from the text, and freed before the spool is.
Meter spool_meter(Spool *spool);
// Parses the text as a request's JSON.
Status spool_parse_json(Spool *spool, JsonDocument *document);
void spool_free(Spool *spool);

Status spool_check_json_size(size_t size, size_t limit);

// A part of a request that has to be held on the host, such as its JSON. What goes beyond
// SPOOL_ALLOWANCE is charged to the tenant, so a full tenant can still ask to free memory.
#pragma once

#include "daemon/store/tenant.h"

enum { SPOOL_ALLOWANCE = 64 << 10 };

// Zero but for `tenant` is an empty one.
typedef struct {
    Tenant *tenant;
    Text text;
    size_t charged;
} Spool;

// Charges and reserves room for `size` bytes in all.
Status spool_expect(Spool *spool, size_t size);
Status spool_append(Spool *spool, const void *bytes, size_t count);
void spool_free(Spool *spool);

Status spool_check_json_size(size_t size, size_t limit);

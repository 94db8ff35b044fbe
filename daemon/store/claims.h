// The tensors that one request uses. They are pinned as they are named, and locked all at once in
// order of address, so that two requests cannot wait for each other.
#pragma once

#include "daemon/store/resident.h"

typedef struct {
    Resident *resident;
    Access access;
} Claim;

// Zero but for `tenant` is an empty set.
typedef struct {
    Tenant *tenant;
    Claim *items;
    size_t count;
} Claims;

// A name may be claimed many times, and need not exist. Not while the claims are locked.
Status claims_add(Claims *claims, const char *name, Access access, Resident **resident);

// For reading, every tensor whose name starts so.
Status claims_add_prefixed(Claims *claims, const char *prefix);

// Turns the claims on an optimizer's parameters into writes. It is locked, and they are not.
void claims_write_parameters(Claims *claims, const Optimizer *optimizer);

void claims_lock(Claims *claims);
// A failure leaves none locked.
Status claims_lock_patiently(Claims *claims, const Patience *patience);
void claims_unlock(Claims *claims);
void claims_free(Claims *claims);

// From the names of models to what they stand for now.
#pragma once

#include "daemon/store/model.h"

NetworkFinder tenant_network_finder(Tenant *tenant);

// Links each of the function's uses, all at one moment. The result need not fit the function, since
// a model may have another file by now. Free the linkage whatever the result.
Status linkage_resolve(Linkage *linkage, Tenant *tenant, const Function *function,
                       bool needs_loaded);

// The models whose state a transaction depends on. They are locked all at once, in order of address
// and before any optimizer or tensor. Zero but for `tenant` is an empty set.
typedef struct {
    Tenant *tenant;
    Slot **slots;
    size_t count;
    Slot *written; // the others are only read
} ModelClaims;

// A name may be claimed many times, and need not exist.
Status model_claims_add(ModelClaims *claims, const char *name, Access access);
Status model_claims_add_uses(ModelClaims *claims, const Function *function);
// `patience` may be NULL. A failure leaves none locked.
Status model_claims_lock(const ModelClaims *claims, const Patience *patience);
void model_claims_unlock(const ModelClaims *claims);
void model_claims_free(ModelClaims *claims);

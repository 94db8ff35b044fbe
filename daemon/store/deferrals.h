// Which of a tenant's changes are in neither the log nor a checkpoint.
//
// A deferred transaction leaves its number on each slot that it writes. The log cannot build on
// such a slot, so a synced transaction that uses one first has the tenant checkpointed.
#pragma once

#include "daemon/store/registry.h"

typedef struct Transaction Transaction;

typedef struct {
    _Atomic uint64_t changes;
    // Of device memory. A crash brings back what a deferred change has freed, and the next start
    // must have room for it beside all that has taken its place.
    _Atomic uint64_t freed_bytes;
} DeferredTotals;

enum { REMOVAL_MARKS = 128 };

// Each mark is a transaction's number.
typedef struct {
    _Atomic uint64_t newest;
    _Atomic uint64_t saved;                   // a checkpoint has all up to this one
    _Atomic uint64_t removals[REMOVAL_MARKS]; // for slots that have gone, by their names' hashes
    DeferredTotals ever;
} Deferrals;

// Whether it uses anything that a crash would take back.
bool deferrals_underlie(const Transaction *transaction);
// Whether it frees so little that it may be deferred.
bool deferrals_admit(const Transaction *transaction);

// For a deferred one that has its number: before each run is applied, and after the last.
void deferrals_begin(const Transaction *transaction);
void deferrals_end(const Transaction *transaction);

static inline bool deferrals_are_saved(const Deferrals *deferrals) {
    return deferrals->newest <= deferrals->saved;
}

// What a tenant remembers of the requests that had an Idempotency-Key and changed something.
#pragma once

#include "daemon/store/registry.h"

enum {
    MAX_RECEIPTS = 16384,
    LARGEST_KEPT_REPLY = 64 << 10,
    KEPT_REPLY_BYTES = 16 << 20, // beyond this, the oldest keep their keys and lose their replies
    LEAST_KEPT_REPLY_BYTES = 256 << 10, // the same, for a tenant that has no host memory left
};
#define RECEIPT_LIFE (SECOND * 24 * 3600)

// A hash of a request's method, target and body.
typedef struct {
    uint64_t words[2];
} Fingerprint;

typedef struct {
    UT_hash_handle hh;
    Fingerprint fingerprint;
    bool is_running;
    bool stopped_part_way;    // a `repeat` that ended early
    _Atomic uint64_t changes; // its commits: one for each run
    Nanoseconds time;         // since 1970
    char *reply;              // NULL: it is not kept
    size_t reply_bytes;
    char key[];
} Receipt;

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t settled;
    Tenant *tenant;
    Receipt *table; // oldest first
    size_t reply_bytes;
    Receipt *oldest_reply; // none before it has one; NULL: look from the start
} Receipts;

void receipts_init(Receipts *receipts, Tenant *tenant);
void receipts_destroy(Receipts *receipts);

bool receipts_know(Receipts *receipts, const char *key);

// What became of the first request with a key.
typedef struct {
    Text *reply;        // appended to
    uint64_t completed; // its runs, with STATUS_PARTLY_APPLIED
} Earlier;

// Either gives the caller a running receipt to settle, or gives the first reply, or
// fails. STATUS_BUSY: the first request is still running after a short wait, so ask again.
Status receipts_claim(Receipts *receipts, const char *key, Fingerprint fingerprint,
                      Receipt **claimed, Earlier *earlier);
// What the disk has of one.
typedef struct {
    const char *key;
    Fingerprint fingerprint;
    Nanoseconds time;
    uint64_t changes;
    bool stopped_part_way;
} SavedReceipt;

// At the start. It replaces any that has the key.
Status receipts_restore(Receipts *receipts, const SavedReceipt *saved, const Text *reply);
// Forgets it unless it was applied. `reply` may be NULL.
void receipts_settle(Receipts *receipts, Receipt *receipt, const Text *reply);

#include "daemon/store/receipts.h"

#include "daemon/store/tenant.h"

#include <inttypes.h>

void receipts_init(Receipts *receipts, Tenant *tenant) {
    *receipts = (Receipts){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, tenant};
}

static void drop_reply(Receipts *receipts, Receipt *receipt) {
    receipts->reply_bytes -= receipt->reply_bytes;
    tenant_refund_host(receipts->tenant, receipt->reply_bytes);
    free(receipt->reply);
    receipt->reply = NULL;
    receipt->reply_bytes = 0;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
static void forget(Receipts *receipts, Receipt *receipt) {
    if (receipts->oldest_reply == receipt) receipts->oldest_reply = receipt->hh.next;
    drop_reply(receipts, receipt);
    HASH_DEL(receipts->table, receipt); // NOLINT(clang-analyzer-*): it is in the table
    tenant_refund_host(receipts->tenant, sizeof *receipt + strlen(receipt->key));
    free(receipt);
}

void receipts_destroy(Receipts *receipts) {
    while (receipts->table) forget(receipts, receipts->table); // NOLINT(clang-analyzer-unix.Malloc)
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
static Receipt *find(const Receipts *receipts, const char *key) {
    Receipt *receipt = NULL;
    HASH_FIND_STR(receipts->table, key, receipt);
    return receipt;
}

bool receipts_know(Receipts *receipts, const char *key) {
    pthread_mutex_lock(&receipts->mutex);
    const bool is_known = find(receipts, key) != NULL;
    pthread_mutex_unlock(&receipts->mutex);
    return is_known;
}

static void forget_old(Receipts *receipts, Nanoseconds now) {
    for (Receipt *each = receipts->table, *next = NULL; each; each = next) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): HASH_DEL moves the table's head on
        if (HASH_COUNT(receipts->table) <= MAX_RECEIPTS && now - each->time < RECEIPT_LIFE) return;
        next = each->hh.next;
        if (!each->is_running) forget(receipts, each);
    }
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
static Status add(Receipts *receipts, const char *key, Fingerprint fingerprint, Receipt **added) {
    Receipt *receipt = malloc(sizeof *receipt + strlen(key) + 1);
    if (!receipt) return fail_out_of_host_memory();
    *receipt = (Receipt){
        .fingerprint = fingerprint, .is_running = true, .time = clock_read(CLOCK_REALTIME)};
    memcpy(receipt->key, key, strlen(key) + 1);
    HASH_ADD_STR(receipts->table, key, receipt);
    if (!receipt->hh.tbl) {
        free(receipt);
        return fail_out_of_host_memory();
    }
    // A full tenant must be able to delete with a key.
    tenant_charge_host_anyway(receipts->tenant, sizeof *receipt + strlen(key));
    *added = receipt;
    return STATUS_OK;
}

static Status claim_locked(Receipts *receipts, const char *key, Fingerprint fingerprint,
                           Receipt **claimed, Earlier *earlier) {
    forget_old(receipts, clock_read(CLOCK_REALTIME));
    const Receipt *first = find(receipts, key);
    if (!first) return add(receipts, key, fingerprint, claimed);
    if (first->is_running) {
        const struct timespec deadline = clock_timespec(clock_now() + 100 * MILLISECOND);
        pthread_cond_clockwait(&receipts->settled, &receipts->mutex, CLOCK_MONOTONIC, &deadline);
        return fail(STATUS_BUSY, "the first request with this Idempotency-Key is still running");
    }
    if (memcmp(&first->fingerprint, &fingerprint, sizeof fingerprint) != 0)
        return fail(STATUS_KEY_REUSED, "this Idempotency-Key was used for a different request");
    earlier->completed = first->changes;
    if (!first->reply && first->stopped_part_way)
        return fail(STATUS_PARTLY_APPLIED,
                    "this request was cut off after %" PRIu64
                    " of its runs; ask for the rest under a new Idempotency-Key",
                    earlier->completed);
    if (!first->reply)
        return fail(STATUS_ALREADY_APPLIED,
                    "this request has been applied, and its reply was not kept");
    text_append(earlier->reply, first->reply, first->reply_bytes);
    return text_status(earlier->reply);
}

Status receipts_claim(Receipts *receipts, const char *key, Fingerprint fingerprint,
                      Receipt **claimed, Earlier *earlier) {
    *claimed = NULL;
    pthread_mutex_lock(&receipts->mutex);
    const Status status = claim_locked(receipts, key, fingerprint, claimed, earlier);
    pthread_mutex_unlock(&receipts->mutex);
    return status;
}

static void keep_reply(Receipts *receipts, Receipt *receipt, const Text *reply) {
    receipt->reply = malloc(reply->size);
    if (!receipt->reply) return;
    memcpy(receipt->reply, reply->data, reply->size);
    receipt->reply_bytes = reply->size;
    size_t room = KEPT_REPLY_BYTES;
    if (tenant_charge_host_at_once(receipts->tenant, reply->size) != STATUS_OK) {
        tenant_charge_host_anyway(receipts->tenant, reply->size);
        room = max_size(receipts->reply_bytes, LEAST_KEPT_REPLY_BYTES);
    }
    receipts->reply_bytes += reply->size;
    while (receipts->reply_bytes > room) {
        Receipt *oldest = receipts->oldest_reply ? receipts->oldest_reply : receipts->table;
        drop_reply(receipts, oldest);
        receipts->oldest_reply = oldest->hh.next;
    }
}

void receipts_settle(Receipts *receipts, Receipt *receipt, const Text *reply) {
    pthread_mutex_lock(&receipts->mutex);
    receipt->is_running = false;
    if (receipt->changes == 0)
        forget(receipts, receipt);
    else if (reply && reply->size > 0 && !reply->failed)
        keep_reply(receipts, receipt, reply);
    pthread_mutex_unlock(&receipts->mutex);
    pthread_cond_broadcast(&receipts->settled);
}

Status receipts_restore(Receipts *receipts, const SavedReceipt *saved, const Text *reply) {
    Receipt *receipt = find(receipts, saved->key);
    if (receipt) forget(receipts, receipt);
    forget_old(receipts, clock_read(CLOCK_REALTIME));
    TRY(add(receipts, saved->key, saved->fingerprint, &receipt));
    receipt->time = saved->time;
    receipt->changes = saved->changes;
    receipt->stopped_part_way = saved->stopped_part_way;
    receipts_settle(receipts, receipt, reply);
    return STATUS_OK;
}

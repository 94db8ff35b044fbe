#include "daemon/service/expiry.h"

#include "daemon/store/transaction.h"

enum { BATCH = 256, LOGGED_TIMES_PER_TTL = 8 };

typedef struct {
    Claim items[BATCH];
    Claims claims;
    Nanoseconds now;
    Nanoseconds uptime;
} Batch;

// Those before `first` go to the end, so that the next batch does not walk past them again.
static void rotate_expiring(Tenant *tenant, Resident *first) {
    if (first == tenant->expiring) return;
    tenant->expiring->prev->next = tenant->expiring;
    first->prev->next = NULL;
    tenant->expiring = first;
}

// `choose` runs under the table's mutex. It locks a tensor for writing, or else leaves it unlocked.
static void gather(Batch *batch, bool (*choose)(const Batch *batch, Claim *claim)) {
    Tenant *tenant = batch->claims.tenant;
    batch->now = clock_now();
    batch->claims = (Claims){tenant, batch->items};
    registry_lock(&tenant->tensors);
    Resident *each = tenant->expiring;
    for (; each && batch->claims.count < BATCH; each = each->next) {
        Claim claim = {each, ACCESS_WRITE};
        if (!choose(batch, &claim)) continue;
        each->slot.pins++;
        batch->items[batch->claims.count++] = claim;
    }
    if (each) rotate_expiring(tenant, each);
    registry_unlock(&tenant->tensors);
}

static void let_go(const Batch *batch) {
    for (const Claim *each = batch->items; each < batch->items + batch->claims.count; each++)
        (each->access == ACCESS_WRITE ? slot_close : slot_unpin)(&each->resident->slot);
}

// Nobody can hold the lock of a slot that is not pinned, so taking it here never waits.
static bool lock_if_expired(const Batch *batch, Claim *claim) {
    return resident_has_expired(claim->resident, batch->now) &&
           slot_try_lock(&claim->resident->slot);
}

static Status delete_batch(Transaction *transaction, void *arguments) {
    Batch *batch = arguments;
    gather(batch, lock_if_expired);
    transaction->claims = &batch->claims;
    Status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < batch->claims.count; i++)
        status = transaction_delete(transaction, batch->items[i].resident);
    if (status == STATUS_OK && batch->claims.count > 0) status = transaction_commit(transaction);
    let_go(batch);
    return status;
}

// Disuse is logged in steps, which start short, or a daemon that keeps crashing would count none.
// It is logged under the lock, since it must not follow the record of a newer tensor of that name.
// A use logs itself, unless it crosses with a checkpoint.
static bool choose_if_logged_idle_is_off(const Batch *batch, Claim *claim) {
    Resident *tensor = claim->resident;
    const Nanoseconds idle = resident_idle(tensor, batch->now);
    const Nanoseconds gain = idle - tensor->logged_idle;
    if (gain < 0) {
        claim->access = ACCESS_READ;
        tensor->logged_idle = 0;
        return true;
    }
    const bool is_worth_it =
        gain >= tensor->ttl / LOGGED_TIMES_PER_TTL || gain >= batch->uptime / 2;
    if (!is_worth_it || tensor->logged_idle >= tensor->ttl || tensor->slot.pins > 0 ||
        !slot_try_lock(&tensor->slot))
        return false;
    tensor->logged_idle = idle;
    return true;
}

static Status log_batch(Journal *journal, const Batch *batch) {
    Gate *gate = &batch->claims.tenant->gate;
    gate_begin_commit(gate);
    const Status status = journal->note_idle(journal, &batch->claims);
    gate_end_commit(gate);
    return status;
}

static void log_idle_times(Batch *batch) {
    Journal *journal = batch->claims.tenant->device->journal;
    // With many tensors, time passes between batches and the first ones fall due again.
    for (size_t left = batch->claims.tenant->tensor_count; journal; left -= BATCH) {
        gather(batch, choose_if_logged_idle_is_off);
        const Status status = batch->claims.count > 0 ? log_batch(journal, batch) : STATUS_OK;
        let_go(batch);
        if (status != STATUS_OK || batch->claims.count < BATCH || left <= BATCH) return;
    }
}

void tensors_expire(Tenant *tenant, Nanoseconds uptime) {
    Context context = {tenant, .cannot_wait = true};
    Batch batch;
    batch.claims.tenant = tenant;
    batch.uptime = uptime;
    while (transact(&context, &(Entry){ENTRY_DELETE}, delete_batch, &batch) == STATUS_OK &&
           batch.claims.count == BATCH) {
    }
    log_idle_times(&batch);
}

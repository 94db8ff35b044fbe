#include "daemon/service/expiry.h"

#include "daemon/store/transaction.h"

enum { BATCH = 256 };

typedef struct {
    Resident *tensors[BATCH];
    size_t count;
} Batch;

// Those before `first` go to the end, so that the next batch does not walk past them again.
static void rotate_expiring(Tenant *tenant, Resident *first) {
    if (first == tenant->expiring) return;
    tenant->expiring->prev->next = tenant->expiring;
    first->prev->next = NULL;
    tenant->expiring = first;
}

// Nobody can hold the lock of a slot that is not pinned, so taking it here never waits.
static void lock_expired(Tenant *tenant, Batch *batch) {
    const Nanoseconds now = clock_now();
    batch->count = 0;
    registry_lock(&tenant->tensors);
    Resident *each = tenant->expiring;
    for (; each && batch->count < BATCH; each = each->next) {
        if (!resident_has_expired(each, now) || !slot_try_lock(&each->slot)) continue;
        each->slot.pins++;
        batch->tensors[batch->count++] = each;
    }
    if (each) rotate_expiring(tenant, each);
    registry_unlock(&tenant->tensors);
}

static Status delete_batch(Transaction *transaction, void *arguments) {
    Batch *batch = arguments;
    lock_expired(transaction->context->tenant, batch);
    Status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < batch->count; i++)
        status = transaction_delete(transaction, batch->tensors[i]);
    if (status == STATUS_OK && batch->count > 0) status = transaction_commit(transaction);
    for (size_t i = 0; i < batch->count; i++) slot_close(&batch->tensors[i]->slot);
    return status;
}

void tensors_expire(Tenant *tenant) {
    Context context = {tenant};
    Batch batch;
    while (transact(&context, delete_batch, &batch) == STATUS_OK && batch.count == BATCH) {
    }
}

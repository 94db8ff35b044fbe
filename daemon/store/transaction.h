// How a command changes a tenant's state: all at once, or not at all.
//
//     static Status rename(Transaction *transaction, void *arguments) {
//         transaction_lock(transaction, &claims);
//         ... check ...
//         TRY(transaction_delete(transaction, from));
//         TRY(transaction_put(transaction, change));
//         status = transaction_commit(transaction);
//         claims_unlock(&claims);
//     }
//     status = transact(context, &(Entry){ENTRY_MOVE, from, to}, rename, &arguments);
//
// A commit logs the entry, waits for the disk, and only then applies the changes. Until then,
// nothing that another request or a checkpoint can see has changed. A write in place comes earlier,
// but only the holder of the lock can see it. It follows transaction_prepare(), past which only a
// broken disk or device fails a commit.
#pragma once

#include "daemon/store/change.h"
#include "daemon/store/context.h"

struct Transaction {
    Context *context;
    const Entry *entry;
    // All that it uses, set before any change is added. It writes the slots.
    const Claims *claims;
    Slot *slot;
    Slots stepped;   // a call's optimizers; it has no other slot
    Slots consulted; // the models that it reads

    Change *changes;
    size_t change_count;
    bool has_sequel; // the command may commit again, so a snapshot need not wait for its reply
    uint64_t number; // once applied; those that share anything are numbered in their order
    uint64_t runs;   // that are applied, and have yet to be logged

    bool knows_durability;
    bool is_deferred;
    Record *record;
    Nanoseconds start;    // of its work
    bool writes_in_place; // the gate has admitted it
    bool is_prepared;
    bool is_logged;
    ptrdiff_t new_tensors; // what it adds to the counts; a gain is reserved against the limit
    ptrdiff_t new_models;
    bool met_checkpoint;
};

static inline Slots transaction_slots(const Transaction *transaction) {
    return transaction->slot ? (Slots){&transaction->slot, 1} : transaction->stepped;
}

// Runs `body` with a new transaction, and releases what that leaves. `body` starts and ends with
// no lock. It runs again while it fails with STATUS_BUSY, for as long as that is likely to pass.
Status transact(Context *context, const Entry *entry,
                Status (*body)(Transaction *transaction, void *arguments), void *arguments);

// Each locks what the transaction will use.
void transaction_lock(Transaction *transaction, Claims *claims);
Status transaction_open_tensor(Transaction *transaction, const char *name, Resident **tensor);
Status transaction_open_optimizer(Transaction *transaction, const char *name,
                                  Optimizer **optimizer);

// Takes what the change owns, whatever the result.
Status transaction_add(Transaction *transaction, Change change);
// Takes references of its own to the buffer and the metadata.
Status transaction_put(Transaction *transaction, TensorChange change);
Status transaction_delete(Transaction *transaction, Resident *tensor);
// Takes the definition, whatever the result, and leaves it empty.
Status transaction_define(Transaction *transaction, Optimizer *optimizer, Definition *definition);

// Each gives the buffer to write: the present one if nobody else reads it, and otherwise a copy
// that takes its place at the commit. STATUS_BUSY means that there is no room for the copy.
Status transaction_write(Transaction *transaction, Buffer **home, Buffer **writable);
Status transaction_write_tensor(Transaction *transaction, Resident *tensor, Buffer **writable);

// Once all changes have been added: does what can refuse them.
Status transaction_prepare(Transaction *transaction);
// Whether it may use the next two while the device works, because a sync fits well within `wait`.
bool transaction_can_hide_sync(const Transaction *transaction, Nanoseconds wait);
// Shortens the sync that is to come.
void transaction_write_early(const Transaction *transaction);
// Logs it ahead of the commit, once nothing but the loss of the device can fail it.
Status transaction_log_early(Transaction *transaction);
// With the locks held, and no lane. It prepares the transaction if that has not been done.
Status transaction_commit(Transaction *transaction);

// A `repeat` makes several runs under one hold of its locks, and logs their count with one sync.
// If it may go on, this applies a run's changes in place of a commit, and is ready for the next.
bool transaction_may_go_on(const Transaction *transaction);
Status transaction_go_on(Transaction *transaction);
// When a later run has failed: commits those before it, and nothing of that one.
Status transaction_commit_earlier_runs(Transaction *transaction);

// How many have been committed, by all tenants.
uint64_t transactions_committed(void);
// Refuses all from now on, but for those that are writing in place.
void transactions_stop(void);

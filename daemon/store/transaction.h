// How a command changes a tenant's state: all at once, or not at all.
//
//     static Status rename(Transaction *transaction, void *arguments) {
//         ... lock what it reads and writes, and check ...
//         TRY(transaction_delete(transaction, from));
//         TRY(transaction_put(transaction, change));
//         status = transaction_commit(transaction);
//         ... unlock ...
//     }
//     status = transact(context, rename, &arguments);
//
// Until the commit, nothing that another request or a checkpoint can see has changed. The exception
// is a write in place, which only the holder of the lock can see: it comes after
// transaction_prepare(), past which a commit does not fail.
#pragma once

#include "daemon/store/change.h"
#include "daemon/store/context.h"

typedef struct {
    Context *context;
    Change *changes;
    size_t change_count;
    bool has_sequel; // the command may commit again, so a snapshot need not wait for its reply
    uint64_t number; // once committed; those that share anything are numbered in their order

    bool writes_in_place; // the gate has admitted it
    bool is_prepared;
    ptrdiff_t new_tensors; // what it adds to the counts; a gain is reserved against the limit
    ptrdiff_t new_programs;
    bool met_checkpoint;
} Transaction;

// Runs `body` with a new transaction, and releases what that leaves. `body` starts and ends with
// no lock. It runs again while it fails with STATUS_BUSY, for as long as that is likely to pass.
Status transact(Context *context, Status (*body)(Transaction *transaction, void *arguments),
                void *arguments);

// A whole transaction that stores a program or, with NULL, deletes one. It takes the program.
Status transact_program(Context *context, const char *name, StoredProgram *program);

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
// With the locks held, and no lane. It prepares the transaction if that has not been done.
Status transaction_commit(Transaction *transaction);

// How many have been committed, by all tenants.
uint64_t transactions_committed(void);
// Refuses all from now on, but for those that are writing in place.
void transactions_stop(void);

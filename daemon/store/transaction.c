#include "daemon/store/transaction.h"

#include "daemon/store/loans.h"
#include "protocol/array.h"

#define READER_PATIENCE (30 * SECOND)

static _Atomic uint64_t committed;
static atomic_bool has_stopped;

static Tenant *tenant_of(const Transaction *transaction) {
    return transaction->context->tenant;
}

Status transaction_add(Transaction *transaction, Change change) {
    const Status status = ARRAY_APPEND(transaction->changes, transaction->change_count, change);
    if (status != STATUS_OK) change_release(&change);
    return status;
}

static bool may_write_in_place(Transaction *transaction) {
    if (!transaction->writes_in_place)
        transaction->writes_in_place = gate_begin_write(&tenant_of(transaction)->gate);
    transaction->met_checkpoint |= !transaction->writes_in_place;
    return transaction->writes_in_place;
}

// Another process has its address, so it can only be written in place.
static Status admit_to_exported(Transaction *transaction) {
    return may_write_in_place(transaction) ? STATUS_OK
                                           : fail(STATUS_BUSY, "a checkpoint is being taken");
}

Status transaction_put(Transaction *transaction, TensorChange change) {
    if (change.tensor->exported) TRY(admit_to_exported(transaction));
    buffer_retain(change.contents.buffer);
    metadata_retain(change.metadata);
    return transaction_add(transaction, (Change){CHANGE_TENSOR, .tensor = change});
}

Status transaction_delete(Transaction *transaction, Resident *tensor) {
    return transaction_put(transaction, (TensorChange){tensor, .sets_metadata = true});
}

Status transaction_define(Transaction *transaction, Optimizer *optimizer, Definition *definition) {
    Definition *taken = malloc(sizeof *taken);
    if (!taken) {
        definition_free(definition);
        return fail_out_of_host_memory();
    }
    *taken = *definition;
    *definition = (Definition){0};
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the change owns it
    return transaction_add(transaction,
                           (Change){CHANGE_DEFINITION, .definition = {optimizer, taken}});
}

// It does not wait for room: transact() has a better way, which is to drop the locks first.
static Status write_to_copy(Transaction *transaction, Buffer **home, Buffer **writable) {
    const bool is_lent = buffer_is_lent(*home);
    transaction->met_checkpoint |= is_lent;
    // The copy takes room that the checkpoint will give back, so others wait for it.
    if (is_lent) loans_note_stranded();
    const Status status = buffer_clone_at_once(*home, writable);
    if (is_lent) loans_note_freed();
    if (status == STATUS_OUT_OF_MEMORY)
        return fail(STATUS_BUSY, "it is still being read, and there is no room to write to a copy");
    TRY(status);
    return transaction_add(transaction, (Change){CHANGE_BUFFER, .buffer = {home, *writable}});
}

// The gate comes first: once past it, no snapshot can borrow the buffer.
Status transaction_write(Transaction *transaction, Buffer **home, Buffer **writable) {
    if (!may_write_in_place(transaction) || buffer_is_shared(*home))
        return write_to_copy(transaction, home, writable);
    (*home)->saved = (Place){0};
    *writable = *home;
    return STATUS_OK;
}

Status transaction_write_tensor(Transaction *transaction, Resident *tensor, Buffer **writable) {
    *writable = tensor->contents.buffer;
    const Status status = tensor->exported
                              ? admit_to_exported(transaction)
                              : transaction_write(transaction, &tensor->contents.buffer, writable);
    return status_about(status, "tensor", tensor->slot.name);
}

static Status check_running(void) {
    return has_stopped ? fail(STATUS_UNAVAILABLE, "the daemon is shutting down") : STATUS_OK;
}

Status transaction_prepare(Transaction *transaction) {
    TRY(check_running());
    ptrdiff_t tensors = 0;
    ptrdiff_t programs = 0;
    for (size_t i = 0; i < transaction->change_count; i++) {
        const Change *change = &transaction->changes[i];
        if (change->kind == CHANGE_TENSOR)
            tensors +=
                (change->tensor.contents.buffer != NULL) - change->tensor.tensor->slot.exists;
        if (change->kind == CHANGE_PROGRAM)
            programs += (change->program.program != NULL) - change->program.slot->slot.exists;
    }
    if (tensors > 0) TRY(tenant_reserve_tensors(tenant_of(transaction), (size_t)tensors));
    transaction->new_tensors = tensors;
    if (programs > 0) TRY(tenant_reserve_programs(tenant_of(transaction), (size_t)programs));
    transaction->new_programs = programs;
    transaction->is_prepared = true;
    return STATUS_OK;
}

// An exported tensor keeps its buffer, so new contents are copied into that.
static Status fill_exported(Tenant *tenant, TensorChange *change) {
    Buffer *fixed = change->tensor->contents.buffer;
    TRY(device_copy(tenant->device, fixed->data, change->contents.buffer->data, fixed->bytes));
    buffer_release(change->contents.buffer);
    change->contents.buffer = buffer_retain(fixed);
    return STATUS_OK;
}

// A commit frees the places of what it deleted, and a failure those that it reserved.
static void settle_places(atomic_size_t *places, ptrdiff_t gain, bool is_committed) {
    if (is_committed ? gain < 0 : gain > 0) *places -= (size_t)labs(gain);
}

// Ends what it holds back from others: the snapshot, and its share of the limits.
static void finish(Transaction *transaction) {
    Tenant *tenant = tenant_of(transaction);
    if (transaction->writes_in_place) gate_end_write(&tenant->gate);
    settle_places(&tenant->tensor_places, transaction->new_tensors, transaction->number > 0);
    settle_places(&tenant->program_places, transaction->new_programs, transaction->number > 0);
    transaction->writes_in_place = false;
    transaction->new_tensors = transaction->new_programs = 0;
}

Status transaction_commit(Transaction *transaction) {
    Context *context = transaction->context;
    Tenant *tenant = context->tenant;
    if (!transaction->is_prepared) TRY(transaction_prepare(transaction));
    for (size_t i = 0; i < transaction->change_count; i++) {
        Change *change = &transaction->changes[i];
        if (change->kind == CHANGE_TENSOR && change->tensor.tensor->exported)
            TRY(fill_exported(tenant, &change->tensor));
    }
    if (!context->holds_gate) gate_begin_commit(&tenant->gate);
    // The last checkpoint waits for those that write in place, and for no others.
    const Status status = transaction->writes_in_place ? STATUS_OK : check_running();
    if (status == STATUS_OK) {
        changes_apply(tenant, transaction->changes, transaction->change_count);
        transaction->number = ++committed;
        context->commits++;
        if (context->receipt) context->receipt->changes++;
        // A checkpoint has the change if and only if it has the reply that a retry will get.
        context->holds_gate |= context->receipt && !transaction->has_sequel;
    }
    if (!context->holds_gate) gate_end_commit(&tenant->gate);
    finish(transaction);
    return status;
}

Status transact(Context *context, Status (*body)(Transaction *transaction, void *arguments),
                void *arguments) {
    for (Nanoseconds deadline = 0;; clock_sleep(2 * MILLISECOND)) {
        Transaction transaction = {context};
        const Status status = body(&transaction, arguments);
        finish(&transaction);
        for (size_t i = 0; i < transaction.change_count; i++)
            change_release(&transaction.changes[i]);
        free(transaction.changes);
        if (status != STATUS_BUSY) return status;
        // A client that reads may stall for ever, but a checkpoint ends.
        if (deadline == 0 || transaction.met_checkpoint) deadline = clock_now() + READER_PATIENCE;
        if (clock_now() >= deadline) return status;
    }
}

static Status swap_program(Transaction *transaction, void *change) {
    TRY(transaction_add(transaction,
                        (Change){CHANGE_PROGRAM, .program = *(ProgramChange *)change}));
    return transaction_commit(transaction);
}

Status transact_program(Context *context, const char *name, StoredProgram *program) {
    Slot *slot = NULL;
    Status status = registry_open(&context->tenant->programs, name, ACCESS_WRITE, &slot);
    if (status != STATUS_OK) {
        stored_program_discard(program);
        return status;
    }
    status = program || slot->exists
                 ? transact(context, swap_program, &(ProgramChange){(ProgramSlot *)slot, program})
                 : fail(STATUS_NOT_FOUND, "there is no stored program \"%s\"", name);
    slot_close(slot);
    return status;
}

uint64_t transactions_committed(void) {
    return committed;
}

void transactions_stop(void) {
    has_stopped = true;
}

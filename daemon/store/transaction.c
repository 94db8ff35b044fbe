#include "daemon/store/transaction.h"

#include "daemon/store/loans.h"
#include "protocol/array.h"

#define READER_PATIENCE (30 * SECOND)

// Runs that share a sync last this many times as long as it does, within these bounds.
enum { RUNS_OVER_SYNC = 50 };
#define SHORTEST_RUNS (10 * MILLISECOND)
#define LONGEST_RUNS SECOND

static _Atomic uint64_t committed;
static atomic_bool has_stopped;

static Tenant *tenant_of(const Transaction *transaction) {
    return transaction->context->tenant;
}

static Journal *journal_of(const Transaction *transaction) {
    return tenant_of(transaction)->device->journal;
}

void transaction_lock(Transaction *transaction, Claims *claims) {
    claims_lock(claims);
    transaction->claims = claims;
}

Status transaction_open_tensor(Transaction *transaction, const char *name, Resident **tensor) {
    TRY(resident_open(tenant_of(transaction), name, ACCESS_WRITE, tensor));
    transaction->slot = &(*tensor)->slot;
    return STATUS_OK;
}

Status transaction_open_optimizer(Transaction *transaction, const char *name,
                                  Optimizer **optimizer) {
    TRY(optimizer_open(tenant_of(transaction), name, optimizer));
    transaction->slot = &(*optimizer)->slot;
    return STATUS_OK;
}

// Before the gate admits it, since a checkpoint would wait for it there. Its locks keep what it
// uses from being deferred again.
static Status choose_durability(Transaction *transaction) {
    const Context *context = transaction->context;
    Journal *journal = journal_of(transaction);
    if (!journal || transaction->knows_durability) return STATUS_OK;
    transaction->knows_durability = true;
    const bool depends = deferrals_underlie(transaction);
    const EntryKind kind = transaction->entry->kind;
    // So a change under a session never has to wait for the session's own.
    const bool is_of_session = kind == ENTRY_OPEN_SESSION || kind == ENTRY_END_SESSION;
    const bool defers = (context->defers && !is_of_session) || (depends && context->cannot_wait) ||
                        kind == ENTRY_EXPORT;
    transaction->is_deferred = defers && deferrals_admit(transaction);
    if (!depends || transaction->is_deferred) return STATUS_OK;
    if (!context->cannot_wait) return journal->save(journal, context->tenant);
    journal->hasten(journal);
    return fail(STATUS_UNAVAILABLE, "it has to wait for a checkpoint");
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
    TRY(choose_durability(transaction));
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

// A version's reference will not end as a reader's does, so there is no point in trying again.
static Status write_beside_version(Transaction *transaction, Buffer **home, Buffer **writable) {
    TRY(status_at(buffer_clone(*home, writable), "a version keeps its bytes, so it needs a copy"));
    return transaction_add(transaction, (Change){CHANGE_BUFFER, .buffer = {home, *writable}});
}

// It does not wait for room: transact() has a better way, which is to drop the locks first.
static Status write_to_copy(Transaction *transaction, Buffer **home, Buffer **writable) {
    if ((*home)->freezes > 0) return write_beside_version(transaction, home, writable);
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
    TRY(choose_durability(transaction));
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

// The name may have gone to another's thing since the reaper listed it.
static Status check_may_reap(const Transaction *transaction) {
    const Session *reaped = transaction->context->reaped;
    const Claims *claims = transaction->claims;
    const Slot *slot = transaction->slot;
    if (!slot && transaction->entry->kind == ENTRY_NOTHING && claims && claims->count > 0)
        slot = &claims->items[0].resident->slot;
    if (!reaped || !slot || slot->owner == reaped) return STATUS_OK;
    return fail(STATUS_CONFLICT, "\"%s\" is no longer the session's", slot->name);
}

static Slot *slot_given_anew(const Change *change, EntryKind kind) {
    const bool gives_tensors = kind == ENTRY_PUT || kind == ENTRY_FILL || kind == ENTRY_MOVE ||
                               kind == ENTRY_PUT_ALL || kind == ENTRY_CALL;
    const bool defines = kind == ENTRY_CREATE_OPTIMIZER || kind == ENTRY_CHANGE_OPTIMIZER;
    if (change->kind == CHANGE_TENSOR && gives_tensors) return &change->tensor.tensor->slot;
    if (change->kind == CHANGE_DEFINITION && defines) return &change->definition.optimizer->slot;
    const bool gives_model =
        kind == ENTRY_PUT_PROGRAM || kind == ENTRY_LOAD_MODEL || kind == ENTRY_PUT_ADAPTER;
    return change->kind == CHANGE_MODEL && gives_model ? &change->model.slot->slot : NULL;
}

// Before the record is written, so that a replay has seen the same sessions end.
static void find_orphans(Transaction *transaction) {
    for (size_t i = 0; i < transaction->change_count; i++) {
        Slot *slot = slot_given_anew(&transaction->changes[i], transaction->entry->kind);
        if (slot && slot_is_orphan(slot)) transaction->changes[i].orphan = slot;
    }
}

static Status reserve_places(Transaction *transaction) {
    ptrdiff_t tensors = 0;
    ptrdiff_t models = 0;
    for (size_t i = 0; i < transaction->change_count; i++) {
        const Change *change = &transaction->changes[i];
        if (change->kind == CHANGE_TENSOR)
            tensors +=
                (change->tensor.contents.buffer != NULL) - change->tensor.tensor->slot.exists;
        if (change->kind == CHANGE_MODEL)
            models += (change->model.model != NULL) - change->model.slot->slot.exists;
    }
    if (tensors > 0) TRY(tenant_reserve_tensors(tenant_of(transaction), (size_t)tensors));
    transaction->new_tensors = tensors;
    if (models > 0) TRY(tenant_reserve_models(tenant_of(transaction), (size_t)models));
    transaction->new_models = models;
    return STATUS_OK;
}

Status transaction_prepare(Transaction *transaction) {
    Journal *journal = journal_of(transaction);
    TRY(check_running());
    TRY(check_may_reap(transaction));
    TRY(reserve_places(transaction));
    find_orphans(transaction);
    if (transaction->runs == 0) {
        TRY(choose_durability(transaction));
        // Runs that are applied before they are logged are as good as written in place.
        if (transaction->has_sequel) may_write_in_place(transaction);
        if (journal) TRY(journal->prepare(journal, transaction));
        if (journal || transaction->has_sequel) transaction->start = clock_now();
    }
    transaction->is_prepared = true;
    return STATUS_OK;
}

// A snapshot waits for one that writes in place, so it cannot come between the log and the commit.
bool transaction_can_hide_sync(const Transaction *transaction, Nanoseconds wait) {
    return transaction->record && transaction->writes_in_place && !transaction->is_deferred &&
           !transaction->has_sequel && transaction->runs == 0 &&
           2 * journal_of(transaction)->sync_time < wait;
}

void transaction_write_early(const Transaction *transaction) {
    journal_of(transaction)->write_early(transaction->record);
}

// An exported tensor keeps its buffer, so new contents are copied into that.
static Status fill_exported(const Transaction *transaction) {
    for (size_t i = 0; i < transaction->change_count; i++) {
        TensorChange *change = &transaction->changes[i].tensor;
        if (transaction->changes[i].kind != CHANGE_TENSOR || !change->tensor->exported ||
            !change->contents.buffer)
            continue;
        Buffer *fixed = change->tensor->contents.buffer;
        TRY(device_copy(tenant_of(transaction)->device, fixed->data, change->contents.buffer->data,
                        fixed->bytes));
        buffer_release(change->contents.buffer);
        change->contents.buffer = buffer_retain(fixed);
    }
    return STATUS_OK;
}

// A commit frees the places of what it deleted, and a failure those that it reserved.
static void settle_places(atomic_size_t *places, ptrdiff_t gain, bool is_committed) {
    if (is_committed ? gain < 0 : gain > 0) *places -= (size_t)labs(gain);
}

static void settle_counts(Transaction *transaction, bool is_committed) {
    Tenant *tenant = tenant_of(transaction);
    settle_places(&tenant->tensor_places, transaction->new_tensors, is_committed);
    settle_places(&tenant->model_places, transaction->new_models, is_committed);
    transaction->new_tensors = transaction->new_models = 0;
}

static void release_changes(Transaction *transaction) {
    settle_counts(transaction, false);
    for (size_t i = 0; i < transaction->change_count; i++) change_release(&transaction->changes[i]);
    free(transaction->changes);
    transaction->changes = NULL;
    transaction->change_count = 0;
    transaction->is_prepared = false;
}

static void leave_gate(Transaction *transaction) {
    if (transaction->writes_in_place) gate_end_write(&tenant_of(transaction)->gate);
    transaction->writes_in_place = false;
}

static Slots optimizers_of(const Transaction *transaction) {
    const Slots slots = transaction_slots(transaction);
    const Registry *optimizers = &tenant_of(transaction)->optimizers;
    return slots.count > 0 && slots.items[0]->registry == optimizers ? slots : (Slots){0};
}

static void apply(Transaction *transaction, bool is_shown) {
    Tenant *tenant = tenant_of(transaction);
    tenant->last_commit = transaction->number = ++committed;
    if (transaction->is_deferred) deferrals_begin(transaction);
    changes_apply(transaction->context, transaction->changes, transaction->change_count,
                  is_shown ? optimizers_of(transaction) : (Slots){0});
    settle_counts(transaction, true);
}

// What it wrote in place can be neither undone nor trusted.
static void cast_doubt(const Transaction *transaction) {
    const Claims *claims = transaction->claims;
    for (size_t i = 0; claims && i < claims->count; i++)
        if (claims->items[i].access == ACCESS_WRITE)
            claims->items[i].resident->slot.is_in_doubt = true;
    const Slots slots = transaction_slots(transaction);
    for (size_t i = 0; i < slots.count; i++) slots.items[i]->is_in_doubt = true;
}

Status transaction_log_early(Transaction *transaction) {
    Journal *journal = journal_of(transaction);
    const Status status = journal->append(journal, transaction, 1);
    transaction->is_logged = status == STATUS_OK;
    if (status != STATUS_OK) cast_doubt(transaction);
    return status;
}

static Status log_and_apply(Transaction *transaction, uint64_t runs) {
    Context *context = transaction->context;
    Journal *journal = journal_of(transaction);
    // The last checkpoint waits for those that write in place, and for no others.
    if (!transaction->writes_in_place) TRY(check_running());
    if (journal && !transaction->is_logged) TRY(journal->append(journal, transaction, runs));
    apply(transaction, true);
    if (transaction->is_deferred) deferrals_end(transaction);
    transaction->runs = 0;
    context->commits += runs;
    if (context->receipt) context->receipt->changes += runs;
    // A checkpoint has the change if and only if it has the reply that a retry will get.
    context->holds_gate |= context->receipt && !transaction->has_sequel;
    return STATUS_OK;
}

static Status commit_runs(Transaction *transaction, uint64_t runs) {
    Context *context = transaction->context;
    Gate *gate = &context->tenant->gate;
    if (!context->holds_gate) gate_begin_commit(gate);
    const Status status = log_and_apply(transaction, runs);
    if (!context->holds_gate) gate_end_commit(gate);
    if (status != STATUS_OK && transaction->writes_in_place) cast_doubt(transaction);
    leave_gate(transaction);
    return status;
}

Status transaction_commit(Transaction *transaction) {
    if (!transaction->is_prepared) TRY(transaction_prepare(transaction));
    TRY(fill_exported(transaction));
    return commit_runs(transaction, transaction->runs + 1);
}

// A listing takes no tensor's lock, so it would see such a change before the log has it.
static bool changes_a_listing(const Transaction *transaction) {
    for (size_t i = 0; i < transaction->change_count; i++) {
        const TensorChange *change = &transaction->changes[i].tensor;
        if (transaction->changes[i].kind != CHANGE_TENSOR) continue;
        const Contents *present = &change->tensor->contents;
        if (!present->buffer || present->datatype != change->contents.datatype ||
            !shape_equal(&present->shape, &change->contents.shape))
            return true;
    }
    return false;
}

static bool is_awaited(const Transaction *transaction) {
    const Claims *claims = transaction->claims;
    for (size_t i = 0; claims && i < claims->count; i++)
        if (claims->items[i].resident->slot.waiting > 0) return true;
    const Slots slots = transaction_slots(transaction);
    for (size_t i = 0; i < slots.count; i++)
        if (slots.items[i]->waiting > 0) return true;
    for (size_t i = 0; i < transaction->consulted.count; i++)
        if (transaction->consulted.items[i]->waiting > 0) return true;
    return !gate_is_open(&tenant_of(transaction)->gate);
}

bool transaction_may_go_on(const Transaction *transaction) {
    if (!transaction->has_sequel || !transaction->writes_in_place || has_stopped) return false;
    const Journal *journal = journal_of(transaction);
    const Nanoseconds elapsed = clock_now() - transaction->start;
    const Nanoseconds worthwhile =
        journal && !transaction->is_deferred ? RUNS_OVER_SYNC * journal->sync_time : 0;
    return (elapsed < SHORTEST_RUNS || (elapsed < worthwhile && elapsed < LONGEST_RUNS)) &&
           !changes_a_listing(transaction) && !is_awaited(transaction);
}

Status transaction_go_on(Transaction *transaction) {
    TRY(fill_exported(transaction));
    apply(transaction, false);
    release_changes(transaction);
    transaction->runs++;
    return STATUS_OK;
}

Status transaction_commit_earlier_runs(Transaction *transaction) {
    // Outside the gate, it has tried to commit them already.
    if (transaction->runs == 0 || !transaction->writes_in_place) return STATUS_OK;
    release_changes(transaction);
    transaction->has_sequel = true;
    return commit_runs(transaction, transaction->runs);
}

// Large data goes to the disk before any lock is taken.
static Status write_draft(Context *context, const Entry *entry) {
    Journal *journal = context->tenant->device->journal;
    if (!journal || context->defers) return STATUS_OK;
    if (!context->draft) TRY(journal->begin_draft(journal, context, entry, false));
    return context->draft ? journal->finish_draft(context->draft) : STATUS_OK;
}

Status transact(Context *context, const Entry *entry,
                Status (*body)(Transaction *transaction, void *arguments), void *arguments) {
    TRY(write_draft(context, entry));
    for (Nanoseconds deadline = 0;; clock_sleep(2 * MILLISECOND)) {
        Transaction transaction = {context, entry};
        const Status status = body(&transaction, arguments);
        leave_gate(&transaction);
        release_changes(&transaction);
        if (transaction.record) journal_of(&transaction)->release(transaction.record);
        if (status != STATUS_BUSY) return status;
        // A client that reads may stall for ever, but a checkpoint ends.
        if (deadline == 0 || transaction.met_checkpoint) deadline = clock_now() + READER_PATIENCE;
        if (clock_now() >= deadline) return status;
    }
}

uint64_t transactions_committed(void) {
    return committed;
}

void transactions_stop(void) {
    has_stopped = true;
}

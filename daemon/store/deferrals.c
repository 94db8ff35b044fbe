#include "daemon/store/deferrals.h"

#include "daemon/store/adapter.h"
#include "daemon/store/transaction.h"

// The default limit leaves a tenth of the device unused.
enum { LIMIT_OVER_FREED = 20 };

static _Atomic uint64_t *removal_mark(Deferrals *deferrals, const Slot *slot) {
    return &deferrals->removals[slot->hh.hashv % REMOVAL_MARKS];
}

static bool is_unsaved(Deferrals *deferrals, const Slot *slot) {
    return slot->deferred > deferrals->saved ||
           (!slot->exists && *removal_mark(deferrals, slot) > deferrals->saved);
}

bool deferrals_underlie(const Transaction *transaction) {
    Deferrals *deferrals = &transaction->context->tenant->deferrals;
    if (deferrals_are_saved(deferrals)) return false;
    // It has no slot for a name in its range that a deferred change has taken away.
    if (transaction->entry->kind == ENTRY_DELETE && transaction->entry->name) return true;
    const Invocation *call = transaction->entry->call;
    const Claims *claims = transaction->claims;
    const StoredProgram *program = call && call->version ? call->version->program : NULL;
    if (program && program->deferred > deferrals->saved) return true;
    for (size_t i = 0; i < transaction->consulted.count; i++)
        if (is_unsaved(deferrals, transaction->consulted.items[i])) return true;
    for (size_t i = 0; claims && i < claims->count; i++)
        if (is_unsaved(deferrals, &claims->items[i].resident->slot)) return true;
    const Slots slots = transaction_slots(transaction);
    for (size_t i = 0; i < slots.count; i++)
        if (is_unsaved(deferrals, slots.items[i])) return true;
    return false;
}

static size_t bytes_of(const Buffer *buffer) {
    return buffer ? buffer->bytes : 0;
}

typedef struct {
    bool counts_shared;
    size_t bytes;
} Freed;

static void add_freed(void *context, const Contents *contents) {
    Freed *freed = context;
    if (freed->counts_shared || !buffer_is_shared(contents->buffer))
        freed->bytes += contents->buffer->bytes;
}

// Of the versions that it drops. What a deleted model's versions share counts more than once.
static size_t bytes_freed_by(const ModelChange *change) {
    const Model *former = change->slot->model;
    Freed freed = {!change->model};
    for (size_t i = 0, kept = 0; former && i < former->version_count; i++) {
        if (change->model && kept < change->model->version_count &&
            change->model->versions[kept] == former->versions[i])
            kept++;
        else if (former->adapter)
            frozen_visit(former->versions[i]->linkage.links[0].weights, add_freed, &freed);
        else
            version_visit_contents(former->versions[i], add_freed, &freed);
    }
    return freed.bytes;
}

static size_t freed_bytes(const Transaction *transaction) {
    size_t before = 0;
    size_t after = 0;
    for (size_t i = 0; i < transaction->change_count; i++) {
        const Change *change = &transaction->changes[i];
        if (change->kind == CHANGE_TENSOR) {
            before += bytes_of(change->tensor.tensor->contents.buffer);
            after += bytes_of(change->tensor.contents.buffer);
        } else if (change->kind == CHANGE_DEFINITION) {
            before += definition_state_bytes(&change->definition.optimizer->definition);
            after += definition_state_bytes(change->definition.definition);
        } else if (change->kind == CHANGE_MODEL) {
            before += bytes_freed_by(&change->model);
        }
    }
    return before - min_size(after, before);
}

bool deferrals_admit(const Transaction *transaction) {
    const Device *device = transaction->context->tenant->device;
    const size_t freed = freed_bytes(transaction);
    return freed == 0 ||
           device->unsaved.freed_bytes + freed <= device->memory_limit / LIMIT_OVER_FREED;
}

static void raise_mark(_Atomic uint64_t *mark, uint64_t number) {
    for (uint64_t seen = *mark; seen < number;)
        if (atomic_compare_exchange_weak(mark, &seen, number)) return;
}

static void mark_slot(Deferrals *deferrals, Slot *slot, uint64_t number) {
    raise_mark(slot->exists ? &slot->deferred : removal_mark(deferrals, slot), number);
}

static void mark_held_models(const StoredProgram *program, uint64_t number) {
    for (size_t i = 0; program && i < program->held_model_count; i++)
        raise_mark(&program->held_models[i].slot->slot.deferred, number);
}

// A call takes no lock on a program. What the former one held can be deleted once it has gone, and
// the pins of both decide which versions are kept.
static void mark_program(const ModelChange *change, uint64_t number) {
    StoredProgram *program = change->model ? change->model->program : NULL;
    const StoredProgram *former = change->slot->model ? change->slot->model->program : NULL;
    if (program == former) return;
    if (program) program->deferred = number;
    for (size_t i = 0; former && i < former->held.count; i++)
        raise_mark(&former->held.items[i].resident->slot.deferred, number);
    mark_held_models(former, number);
    mark_held_models(program, number);
}

// The same goes for an adapter's hold.
static void mark_base(const ModelChange *change, uint64_t number) {
    const Model *former = change->slot->model;
    if (former && change->model) return;
    const Adapter *adapter = (former ? former : change->model)->adapter;
    if (adapter) raise_mark(&adapter->base.slot->slot.deferred, number);
}

void deferrals_begin(const Transaction *transaction) {
    Tenant *tenant = transaction->context->tenant;
    const size_t freed = freed_bytes(transaction);
    tenant->deferrals.ever.changes++;
    tenant->deferrals.ever.freed_bytes += freed;
    tenant->device->unsaved.changes++;
    tenant->device->unsaved.freed_bytes += freed;
    raise_mark(&tenant->deferrals.newest, transaction->number);
    for (size_t i = 0; i < transaction->change_count; i++) {
        if (transaction->changes[i].kind != CHANGE_MODEL) continue;
        mark_program(&transaction->changes[i].model, transaction->number);
        mark_base(&transaction->changes[i].model, transaction->number);
    }
}

void deferrals_end(const Transaction *transaction) {
    Deferrals *deferrals = &transaction->context->tenant->deferrals;
    const Claims *claims = transaction->claims;
    for (size_t i = 0; claims && i < claims->count; i++)
        if (claims->items[i].access == ACCESS_WRITE)
            mark_slot(deferrals, &claims->items[i].resident->slot, transaction->number);
    const Slots slots = transaction_slots(transaction);
    for (size_t i = 0; i < slots.count; i++)
        mark_slot(deferrals, slots.items[i], transaction->number);
}

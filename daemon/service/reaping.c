#include "daemon/service/reaping.h"

#include "daemon/service/exports.h"
#include "daemon/service/optimizers.h"
#include "daemon/service/versions.h"
#include "protocol/array.h"

typedef struct {
    Session *session;
    Context context;
    bool is_done; // but for what is held
    Claims tensors;
} Reaper;

// Pins those in that table. One that a request is using would make this thread wait for its lock.
static size_t list_things(Reaper *reaper, Registry *table, Slot ***things) {
    Registry *sessions = reaper->session->slot.registry;
    size_t count = 0;
    registry_lock(table);
    registry_lock(sessions);
    for (Slot *each = reaper->session->things; each; each = each->next_owned) {
        if (each->registry != table) continue;
        const size_t holds =
            table == &table->tenant->tensors ? ((Resident *)each)->program_holds : 0;
        const bool is_in_use = reaper->context.cannot_wait && each->pins > holds;
        const Status status = is_in_use ? STATUS_CONFLICT : ARRAY_APPEND(*things, count, each);
        if (status == STATUS_OK)
            each->pins++;
        else
            reaper->is_done = false;
    }
    registry_unlock(sessions);
    registry_unlock(table);
    return count;
}

static void reap_each(Reaper *reaper, Registry *table, Status (*reap)(Reaper *, Slot *)) {
    Slot **things = NULL;
    const size_t count = list_things(reaper, table, &things);
    for (size_t i = 0; i < count; i++) {
        reaper->is_done &= reap(reaper, things[i]) == STATUS_OK;
        slot_unpin(things[i]);
    }
    free((void *)things);
}

static bool has_weights_in_use(const ModelSlot *slot) {
    Tenant *tenant = slot->slot.registry->tenant;
    bool is_in_use = false;
    registry_lock(&tenant->tensors);
    registry_lock(&tenant->models);
    for (size_t i = 0; i < model_weight_count(slot->model); i++)
        is_in_use |= slot->model->weights[i]->slot.pins > 0;
    registry_unlock(&tenant->models);
    registry_unlock(&tenant->tensors);
    return is_in_use;
}

static Status reap_model(Reaper *reaper, Slot *slot) {
    if (reaper->context.cannot_wait && has_weights_in_use((const ModelSlot *)slot))
        return STATUS_CONFLICT;
    return model_delete(&reaper->context, slot->name);
}

static bool is_of_kind(const Slot *slot, ModelKind kind) {
    registry_lock(slot->registry);
    const Model *model = ((const ModelSlot *)slot)->model;
    const bool is_so = model && model_kind(model) == kind;
    registry_unlock(slot->registry);
    return is_so;
}

// An ONNX model goes last, after all that may hold it or its weights.
static Status reap_program(Reaper *reaper, Slot *slot) {
    return is_of_kind(slot, MODEL_PROGRAM) ? reap_model(reaper, slot) : STATUS_OK;
}

static Status reap_adapter(Reaper *reaper, Slot *slot) {
    return is_of_kind(slot, MODEL_ADAPTER) ? reap_model(reaper, slot) : STATUS_OK;
}

// The session's own parameters are about to go, and need not be copied out of their block.
static Status reap_optimizer(Reaper *reaper, Slot *slot) {
    const Optimizer *optimizer = (const Optimizer *)slot;
    bool exports_others = false;
    slot_lock(slot, ACCESS_READ);
    for (size_t i = 0; optimizer->is_exported && i < optimizer->definition.param_count; i++)
        exports_others |= optimizer->definition.params[i].tensor->slot.owner != reaper->session;
    slot_unlock(slot);
    if (exports_others) TRY(export_release(&reaper->context, EXPORT_OPTIMIZER, slot->name));
    return optimizer_delete(&reaper->context, slot->name);
}

static bool is_held(const Resident *tensor) {
    return tensor->is_weight || tensor->optimizer || tensor->program_holds > 0;
}

static Status claim_tensor(Reaper *reaper, Slot *slot) {
    const Resident *tensor = (const Resident *)slot;
    registry_lock(slot->registry);
    const bool stays = is_held(tensor);
    // A program lets go of its tensors only after the commit that deletes it.
    reaper->is_done &= tensor->program_holds == 0;
    const bool is_exported = tensor->exported;
    registry_unlock(slot->registry);
    if (!stays) return claims_add(&reaper->tensors, slot->name, ACCESS_WRITE, NULL);
    return is_exported ? export_release(&reaper->context, EXPORT_TENSOR, slot->name) : STATUS_OK;
}

static Status delete_locked(Transaction *transaction, const Reaper *reaper) {
    for (size_t i = 0; i < reaper->tensors.count; i++) {
        Resident *tensor = reaper->tensors.items[i].resident;
        if (tensor->slot.owner != reaper->session || is_held(tensor)) continue;
        if (tensor->exported)
            TRY(transaction_add(transaction, (Change){CHANGE_EXPORT, .export = {tensor, false}}));
        TRY(transaction_delete(transaction, tensor));
    }
    return transaction->change_count > 0 ? transaction_commit(transaction) : STATUS_OK;
}

static Status delete_tensors(Transaction *transaction, void *context) {
    Reaper *reaper = context;
    transaction_lock(transaction, &reaper->tensors);
    const Status status = delete_locked(transaction, reaper);
    claims_unlock(&reaper->tensors);
    return status;
}

void session_reap(Session *session, bool may_wait) {
    Tenant *tenant = session->slot.registry->tenant;
    // The end is in the log, so a start would reap them again. With deferred changes about, a crash
    // costs the epoch in any case.
    Reaper reaper = {session,
                     {tenant, .defers = !deferrals_are_saved(&tenant->deferrals),
                      .cannot_wait = !may_wait, .reaped = session},
                     true,
                     {tenant}};
    const uint64_t last_commit = tenant->last_commit;
    reap_each(&reaper, &tenant->models, reap_program);
    reap_each(&reaper, &tenant->optimizers, reap_optimizer);
    reap_each(&reaper, &tenant->tensors, claim_tensor);
    if (reaper.tensors.count > 0)
        reaper.is_done &=
            transact(&reaper.context, &(Entry){ENTRY_DELETE}, delete_tensors, &reaper) == STATUS_OK;
    claims_free(&reaper.tensors);
    reap_each(&reaper, &tenant->models, reap_adapter);
    reap_each(&reaper, &tenant->models, reap_model);
    session->reaped_at = reaper.is_done ? last_commit : 0;
}

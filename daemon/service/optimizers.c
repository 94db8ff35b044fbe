#include "daemon/service/optimizers.h"

#include "daemon/durable/definition_text.h"
#include "daemon/store/transaction.h"

typedef struct Edit Edit;

// One call on an optimizer, which stays locked for it.
struct Edit {
    Status (*action)(Edit *edit);
    const char *name;
    const OptimizerSpec *spec;
    OptimizerView view;
    const char *created_as;

    Transaction *transaction;
    Optimizer *optimizer;
    Claims claims;
    Definition definition; // the new one
    Text canonical;
};

static Status edit_optimizer(Transaction *transaction, void *arguments) {
    Edit edit = *(const Edit *)arguments;
    edit.transaction = transaction;
    edit.claims.tenant = transaction->context->tenant;
    TRY(transaction_open_optimizer(transaction, edit.name, &edit.optimizer));
    const Status status = edit.action(&edit);
    if (status == STATUS_OK && edit.view.describe)
        edit.view.describe(edit.view.text, &edit.optimizer->slot);
    slot_close(&edit.optimizer->slot);
    definition_free(&edit.definition);
    claims_free(&edit.claims);
    text_free(&edit.canonical);
    return status;
}

static Status check_trainable(const Optimizer *optimizer, const Resident *tensor) {
    TRY(resident_check_exists(tensor));
    if (!datatype_is_float(tensor->contents.datatype))
        return fail(STATUS_BAD_DATATYPE, "tensor \"%s\" is %s, and a parameter must be of floats",
                    tensor->slot.name, datatype_name(tensor->contents.datatype));
    if (tensor->optimizer && tensor->optimizer != optimizer)
        return fail(STATUS_CONFLICT, "tensor \"%s\" already belongs to optimizer \"%s\"",
                    tensor->slot.name, tensor->optimizer->slot.name);
    return STATUS_OK;
}

// A parameter that stays keeps its state and its counts.
static Status equip(const Edit *edit, Param *param) {
    const Resident *tensor = param->tensor;
    const size_t group = param->group;
    if (tensor->optimizer) *param = tensor->optimizer->definition.params[tensor->position];
    for (int kind = 0; kind < STATE_COUNT; kind++) buffer_retain(param->state[kind]);
    param->group = group;
    return param_provide_state(param, &edit->definition, edit->claims.tenant);
}

static Status add_restart(const Edit *edit, bool clears_counts) {
    return transaction_add(
        edit->transaction,
        (Change){CHANGE_RESTART, .restart = {edit->optimizer, 0, clears_counts}});
}

// A definition without parameters deletes the optimizer.
static Status install_locked(Edit *edit, const char *created_as) {
    Definition *definition = &edit->definition;
    const bool deletes = definition->param_count == 0;
    for (size_t i = 0; i < definition->param_count; i++)
        TRY(check_trainable(edit->optimizer, definition->params[i].tensor));
    for (size_t i = 0; i < definition->param_count; i++) TRY(equip(edit, &definition->params[i]));
    if (!deletes)
        TRY(definition_complete(definition, edit->claims.tenant, &edit->optimizer->definition,
                                created_as));
    TRY(transaction_define(edit->transaction, edit->optimizer, definition));
    if (deletes) TRY(add_restart(edit, false));
    return transaction_commit(edit->transaction);
}

static Status install(Edit *edit, const char *created_as) {
    const Definition *former = &edit->optimizer->definition;
    for (size_t i = 0; i < former->param_count; i++)
        TRY(claims_add(&edit->claims, former->params[i].tensor->slot.name, ACCESS_WRITE, NULL));
    transaction_lock(edit->transaction, &edit->claims);
    const Status status = install_locked(edit, created_as);
    claims_unlock(&edit->claims);
    return status;
}

static Status create(Edit *edit) {
    const Optimizer *optimizer = edit->optimizer;
    TRY(definition_create(&edit->definition, edit->spec, NULL, &edit->claims));
    definition_print(&edit->canonical, &edit->definition);
    TRY(text_status(&edit->canonical));
    if (!optimizer->slot.exists) return install(edit, edit->canonical.data);
    if (strcmp(optimizer->definition.created_as, edit->canonical.data) == 0)
        return transaction_commit(edit->transaction);
    return fail(STATUS_CONFLICT,
                "optimizer \"%s\" was created with another definition; delete it, or change it "
                "with PATCH (in Python, change())",
                optimizer->slot.name);
}

static bool setting_differs(const Definition *a, const Definition *b, Setting setting) {
    return definition_settings(a, 0).values[setting] != definition_settings(b, 0).values[setting];
}

static bool params_differ(const Definition *a, const Definition *b) {
    if (a->param_count != b->param_count || a->group_count != b->group_count) return true;
    for (size_t i = 0; i < a->param_count; i++)
        if (a->params[i].tensor != b->params[i].tensor || a->params[i].group != b->params[i].group)
            return true;
    return false;
}

static Status change(Edit *edit) {
    const Optimizer *optimizer = edit->optimizer;
    const Definition *present = &optimizer->definition;
    const Definition *wanted = &edit->definition;
    TRY(optimizer_check_exists(optimizer));
    TRY(definition_create(&edit->definition, edit->spec, present, &edit->claims));
    if (setting_differs(present, wanted, SETTING_ALGORITHM))
        return fail(STATUS_CONFLICT, "the \"algorithm\" cannot change: the state belongs to it");
    if (optimizer->round &&
        (params_differ(present, wanted) || setting_differs(present, wanted, SETTING_ACCUMULATE)))
        return fail(STATUS_CONFLICT,
                    "\"params\" and \"accumulate\" cannot change during a round; flush it first");
    return install(edit, present->created_as);
}

// The master copy is no moment: it is the parameter, which a reset keeps.
static Status zero_moments(const Edit *edit, Buffer **moments) {
    const Definition *definition = &edit->optimizer->definition;
    size_t count = 0;
    for (size_t i = 0; i < definition->param_count; i++)
        for (Buffer **home = definition->params[i].state;
             home < definition->params[i].state + STATE_MASTER; home++)
            if (*home) TRY(transaction_write(edit->transaction, home, &moments[count++]));
    TRY(add_restart(edit, true));
    TRY(transaction_prepare(edit->transaction));
    for (size_t i = 0; i < count; i++)
        TRY(device_zero(edit->claims.tenant->device, moments[i]->data, moments[i]->bytes));
    return transaction_commit(edit->transaction);
}

static Status reset(Edit *edit) {
    TRY(optimizer_check_exists(edit->optimizer));
    Buffer **moments =
        (Buffer **)calloc(edit->optimizer->definition.param_count, STATE_MASTER * sizeof *moments);
    const Status status = moments ? zero_moments(edit, moments) : fail_out_of_host_memory();
    free((void *)moments);
    return status;
}

static Status redefine(Edit *edit) {
    if (!edit->created_as) TRY(optimizer_check_exists(edit->optimizer));
    TRY(definition_create(&edit->definition, edit->spec, NULL, &edit->claims));
    const Definition *present = &edit->optimizer->definition;
    if (edit->optimizer->round && params_differ(present, &edit->definition))
        return fail(STATUS_CONFLICT, "its parameters cannot change during a round");
    return install(edit, edit->created_as ? edit->created_as : present->created_as);
}

static Status destroy(Edit *edit) {
    TRY(optimizer_check_exists(edit->optimizer));
    return install(edit, NULL);
}

Status optimizer_create(Context *context, const char *name, const OptimizerSpec *spec,
                        OptimizerView view) {
    return transact(context, &(Entry){ENTRY_CREATE_OPTIMIZER, name}, edit_optimizer,
                    &(Edit){create, name, spec, view});
}

Status optimizer_change(Context *context, const char *name, const OptimizerSpec *spec,
                        OptimizerView view) {
    return transact(context, &(Entry){ENTRY_CHANGE_OPTIMIZER, name}, edit_optimizer,
                    &(Edit){change, name, spec, view});
}

Status optimizer_redefine(Context *context, const char *name, const OptimizerSpec *spec,
                          const char *created_as) {
    return transact(context, &(Entry){ENTRY_CHANGE_OPTIMIZER, name}, edit_optimizer,
                    &(Edit){redefine, name, spec, .created_as = created_as});
}

Status optimizer_reset(Context *context, const char *name, OptimizerView view) {
    return transact(context, &(Entry){ENTRY_RESET_OPTIMIZER, name}, edit_optimizer,
                    &(Edit){reset, name, NULL, view});
}

Status optimizer_delete(Context *context, const char *name) {
    return transact(context, &(Entry){ENTRY_DELETE_OPTIMIZER, name}, edit_optimizer,
                    &(Edit){destroy, name});
}

Status optimizer_show(const Context *context, const char *name, StepWait wait, OptimizerView view) {
    Registry *optimizers = &context->tenant->optimizers;
    Slot *slot = NULL;
    TRY(registry_pin(optimizers, name, &slot));
    const Optimizer *optimizer = (const Optimizer *)slot;
    registry_lock(optimizers);
    Status status = optimizer_check_exists(optimizer);
    if (status == STATUS_OK) status = optimizer_await_step(context, optimizer, wait);
    if (status == STATUS_OK) view.describe(view.text, slot);
    slot_unpin_locked(slot);
    registry_unlock(optimizers);
    return status;
}

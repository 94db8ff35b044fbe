#include "daemon/service/model_edit.h"

#include "daemon/service/examining.h"
#include "daemon/store/linking.h"

void model_edit_lock_tensors(ModelEdit *edit) {
    transaction_lock(edit->transaction, &edit->claims);
}

// A salvage may have lost a version, whose number is not to be used again either.
Status model_edit_add_version(const ModelEdit *edit, ModelVersion *version) {
    const ModelTerms *logged = edit->logged;
    TRY(version_examine(version));
    return model_add_version(
        edit->model, version,
        max_size(edit->model->last_number + 1, logged ? logged->numbers[logged->count - 1] : 0));
}

static bool is_kept(const ModelEdit *edit, size_t place, size_t newer_count) {
    const ModelVersion *version = edit->model->versions[place];
    if (version->pins > 0) return true;
    if (!edit->logged) return newer_count < edit->model->keep;
    for (size_t i = 0; i < edit->logged->count; i++)
        if (edit->logged->numbers[i] == version->number) return true;
    return edit->model->version_count == 1;
}

static Status commit(ModelEdit *edit) {
    const ModelChange change = {(ModelSlot *)edit->transaction->slot, edit->model};
    edit->model = NULL;
    TRY(transaction_add(edit->transaction, (Change){CHANGE_MODEL, .model = change}));
    return transaction_commit(edit->transaction);
}

Status model_edit_commit(ModelEdit *edit) {
    Model *model = edit->model;
    if (edit->logged) {
        model->keep = edit->logged->keep;
        model->is_unloaded = edit->logged->is_unloaded;
        model->is_from_repository = edit->logged->is_from_repository;
    }
    for (size_t place = model->version_count, newer = 0; place-- > 0; newer++)
        if (!is_kept(edit, place, newer)) model_remove_version(model, place);
    return commit(edit);
}

Status model_edit_commit_deletion(ModelEdit *edit) {
    model_destroy(edit->model);
    edit->model = NULL;
    return commit(edit);
}

static Status edit_locked(ModelEdit *edit, const ModelSlot *slot) {
    Registry *table = slot->slot.registry;
    edit->former = slot->model;
    TRY(model_copy(edit->former, &edit->model));
    const Status status = edit->action(edit);
    if (edit->transaction->claims == &edit->claims) claims_unlock(&edit->claims);
    TRY(status);
    if (!edit->view.describe) return STATUS_OK;
    registry_lock(table);
    edit->view.describe(edit->view.text, edit->name, slot->model);
    registry_unlock(table);
    return STATUS_OK;
}

static Status claim_and_edit(ModelEdit *edit, ModelClaims *models) {
    TRY(model_claims_add(models, edit->name, ACCESS_WRITE));
    for (size_t i = 0; edit->program && i < edit->program->held_model_count; i++)
        TRY(model_claims_add(models, edit->program->held_models[i].slot->slot.name, ACCESS_READ));
    if (edit->base) TRY(model_claims_add(models, edit->base, ACCESS_READ));
    TRY(model_claims_lock(models, NULL));
    edit->transaction->slot = models->written;
    edit->transaction->consulted = (Slots){models->slots, models->count};
    const Status status = edit_locked(edit, (const ModelSlot *)models->written);
    model_claims_unlock(models);
    return status;
}

// It may have another by the time that it is locked, which the action has to check.
static StoredProgram *keep_present_program(Tenant *tenant, const char *name) {
    registry_lock(&tenant->models);
    const Model *model = tenant_model(tenant, name);
    StoredProgram *program = stored_program_keep(model ? model->program : NULL);
    registry_unlock(&tenant->models);
    return program;
}

static Status edit_model(Transaction *transaction, void *arguments) {
    Tenant *tenant = transaction->context->tenant;
    ModelEdit edit = *(const ModelEdit *)arguments;
    edit.transaction = transaction;
    edit.name = transaction->entry->name;
    edit.claims.tenant = tenant;
    edit.program = transaction->entry->kind == ENTRY_PUBLISH
                       ? keep_present_program(tenant, edit.name)
                       : stored_program_keep(edit.program);
    ModelClaims models = {tenant};
    const Status status = claim_and_edit(&edit, &models);
    model_destroy(edit.model);
    stored_program_discard(edit.program);
    claims_free(&edit.claims);
    model_claims_free(&models);
    return status;
}

Status model_edit(Context *context, const Entry *entry, ModelEdit edit) {
    return transact(context, entry, edit_model, &edit);
}

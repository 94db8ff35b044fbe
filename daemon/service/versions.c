#include "daemon/service/versions.h"

#include "daemon/service/examining.h"
#include "daemon/store/adapter.h"

#include <inttypes.h>

static Status check_changes_nothing(const Function *function) {
    if (function->minimization_count == 0 && function->generators.count == 0 &&
        function->signature.defaults.store_count == 0)
        return STATUS_OK;
    return fail(STATUS_BAD_PROGRAM,
                "a program that trains, stores or draws changes state, so it cannot be published");
}

// What it holds, and the defaults of its declared inputs, which it does not.
static Status claim_read_tensors(ModelEdit *edit, const StoredProgram *program,
                                 const Inference *defaults) {
    for (size_t i = 0; i < program->held.count; i++)
        TRY(claims_add(&edit->claims, program->held.items[i].resident->slot.name, ACCESS_READ,
                       NULL));
    for (size_t i = 0; i < defaults->input_count; i++)
        if (defaults->inputs[i].source == SOURCE_RESIDENT)
            TRY(claims_add(&edit->claims, defaults->inputs[i].resident, ACCESS_READ, NULL));
    return STATUS_OK;
}

static Status freeze_program(ModelEdit *edit, StoredProgram *program, Function *function,
                             Linkage *linkage, ModelVersion **version) {
    const Claims *claims = &edit->claims;
    TRY(check_changes_nothing(function));
    TRY(claim_read_tensors(edit, program, &function->signature.defaults));
    model_edit_lock_tensors(edit);
    TRY(frozen_create(claims->tenant, claims->count, &linkage->tensors));
    for (const Claim *each = claims->items; each < claims->items + claims->count; each++)
        TRY(frozen_add_resident(linkage->tensors, each->resident->slot.name, each->resident));
    TRY(version_create_of_program(program, function, linkage, version));
    return model_edit_add_version(edit, *version);
}

Status publish_program(ModelEdit *edit, StoredProgram *program) {
    Function *function = NULL;
    Linkage linkage = {0};
    ModelVersion *version = NULL;
    Status status = program_link(program, false, &function, &linkage);
    if (status == STATUS_OK) status = freeze_program(edit, program, function, &linkage, &version);
    version_release(version);
    linkage_free(&linkage);
    stored_function_release(program->tenant, function);
    return status;
}

static Status claim_weights(ModelEdit *edit, Access access) {
    for (size_t i = 0; i < model_weight_count(edit->former); i++)
        TRY(claims_add(&edit->claims, edit->former->weights[i]->slot.name, access, NULL));
    return STATUS_OK;
}

static Status freeze_weights(ModelEdit *edit, ModelLink *link, ModelVersion **version) {
    Model *model = edit->model;
    TRY(claim_weights(edit, ACCESS_READ));
    TRY(frozen_create(edit->claims.tenant, model_weight_count(model), &link->weights));
    model_edit_lock_tensors(edit);
    for (size_t i = 0; i < model_weight_count(model); i++)
        TRY(frozen_add_resident(link->weights, NULL, model->weights[i]));
    model->published_at = PUBLISHED_NOW;
    TRY(version_create_of_file(*link, version));
    return model_edit_add_version(edit, *version);
}

static Status publish_weights(ModelEdit *edit) {
    ModelLink link = {edit->model->file};
    ModelVersion *version = NULL;
    const Status status = freeze_weights(edit, &link, &version);
    version_release(version);
    frozen_release(link.weights);
    return status;
}

static Status publish(ModelEdit *edit) {
    if (!edit->former) return fail_no_model(edit->name);
    if (edit->former->program != edit->program)
        return fail(STATUS_BUSY, "the program keeps being replaced");
    TRY(edit->program ? publish_program(edit, edit->program) : publish_weights(edit));
    return model_edit_commit(edit);
}

Status model_publish(Context *context, const char *name, const ModelTerms *logged, ModelView view) {
    return model_edit(context, &(Entry){ENTRY_PUBLISH, name},
                      (ModelEdit){publish, NULL, logged, view});
}

static Status delete_version(ModelEdit *edit) {
    const uint64_t number = *(const uint64_t *)edit->arguments;
    ModelVersion *version = NULL;
    TRY(model_find_version(edit->former, edit->name, number, &version));
    if (version->pins > 0)
        TRY(check_has_no_adapter((const ModelSlot *)edit->transaction->slot, version));
    if (edit->former->version_count == 1)
        return fail(STATUS_CONFLICT, "it is the only version; DELETE the model itself");
    if (version->pins > 0)
        return fail(STATUS_CONFLICT, "version %" PRIu64 " is pinned by a stored program", number);
    size_t place = 0;
    while (edit->model->versions[place] != version) place++;
    model_remove_version(edit->model, place);
    return model_edit_commit(edit);
}

Status model_delete_version(Context *context, const char *name, uint64_t number) {
    return model_edit(context, &(Entry){ENTRY_AMEND_MODEL, name},
                      (ModelEdit){delete_version, &number});
}

static Status amend(ModelEdit *edit) {
    return edit->former ? model_edit_commit(edit) : fail_no_model(edit->name);
}

Status model_amend(Context *context, const Entry *entry, const ModelTerms *logged) {
    return model_edit(context, entry, (ModelEdit){amend, NULL, logged});
}

Status check_weights_unheld(const ModelEdit *edit) {
    for (size_t i = 0; i < model_weight_count(edit->former); i++)
        TRY(resident_check_unheld(edit->former->weights[i]));
    return STATUS_OK;
}

// So that a refusal does not wait for a long training.
Status claim_unheld_weights(ModelEdit *edit) {
    Registry *tensors = &edit->claims.tenant->tensors;
    registry_lock(tensors);
    const Status status = check_weights_unheld(edit);
    registry_unlock(tensors);
    return status == STATUS_OK ? claim_weights(edit, ACCESS_WRITE) : status;
}

static Status delete_all(ModelEdit *edit) {
    if (!edit->former) return fail_no_model(edit->name);
    const ModelSlot *slot = (const ModelSlot *)edit->transaction->slot;
    if (slot->holds > 0) TRY(check_has_no_adapter(slot, NULL));
    if (slot->holds > 0)
        return fail(STATUS_CONFLICT, "model \"%s\" is held by a stored program that runs it",
                    edit->name);
    TRY(claim_unheld_weights(edit));
    model_edit_lock_tensors(edit);
    TRY(check_weights_unheld(edit));
    for (size_t i = 0; i < model_weight_count(edit->former); i++)
        TRY(transaction_delete(edit->transaction, edit->former->weights[i]));
    return model_edit_commit_deletion(edit);
}

Status model_delete(Context *context, const char *name) {
    return model_edit(context, &(Entry){ENTRY_DELETE_MODEL, name}, (ModelEdit){delete_all});
}

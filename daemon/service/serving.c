#include "daemon/service/serving.h"

#include "daemon/service/model_edit.h"
#include "daemon/store/adapter.h"
#include "daemon/store/prepared.h"

static bool runs(const StoredProgram *program, const Slot *model) {
    for (size_t i = 0; program && i < program->held_model_count; i++)
        if (&program->held_models[i].slot->slot == model) return true;
    return false;
}

static void forget_prepared(void *context, const Contents *contents) {
    (void)context;
    prepared_forget(contents->buffer);
}

// What the models that still serve share with a version of one that does not.
typedef struct {
    bool function;
    bool base_weights;
} Shared;

static Shared find_shared(Tenant *tenant, const Model *unloaded, const ModelVersion *version) {
    const ModelHold *own = unloaded->adapter ? &unloaded->adapter->base : NULL;
    Shared shared = {0};
    registry_lock(&tenant->models);
    shared.base_weights = own && !own->slot->model->is_unloaded;
    for (const Slot *slot = tenant->models.slots; slot; slot = slot->hh.next) {
        const Model *other = ((const ModelSlot *)slot)->model;
        if (!other || !other->adapter || other->is_unloaded) continue;
        shared.function |= other->file->function == version->function;
        shared.base_weights |= other->adapter->base.pinned == (own ? own->pinned : version);
    }
    registry_unlock(&tenant->models);
    return shared;
}

static void forget_version(Tenant *tenant, const Model *model, const ModelVersion *version) {
    const Shared shared =
        model->adapter || version->pins > 0 ? find_shared(tenant, model, version) : (Shared){0};
    if (version->function && !shared.function)
        cache_forget(&tenant->cache, version->function->serial);
    if (!shared.base_weights)
        version_visit_contents(version, forget_prepared, NULL);
    else if (model->adapter)
        frozen_visit(version->linkage.links[0].weights, forget_prepared, NULL);
}

// Its own, and those of the programs that run it.
static void forget_plans(const ModelSlot *unloaded) {
    Tenant *tenant = unloaded->slot.registry->tenant;
    const Model *model = unloaded->model;
    for (size_t i = 0; i < model->version_count; i++)
        forget_version(tenant, model, model->versions[i]);
    if (model->file) cache_forget(&tenant->cache, MODEL_CALLERS_GROUP);
    registry_lock(&tenant->models);
    for (const Slot *slot = tenant->models.slots; slot; slot = slot->hh.next) {
        const StoredProgram *program = slot->exists ? ((ModelSlot *)slot)->model->program : NULL;
        if (program && (slot == &unloaded->slot || runs(program, &unloaded->slot)))
            cache_forget(&tenant->cache, program->function->serial);
    }
    registry_unlock(&tenant->models);
}

static Status set_serving(ModelEdit *edit) {
    const bool serves = *(const bool *)edit->arguments;
    if (!edit->former) return fail_no_model(edit->name);
    edit->model->is_unloaded = !serves;
    TRY(model_edit_commit(edit));
    if (!serves) forget_plans((const ModelSlot *)edit->transaction->slot);
    return STATUS_OK;
}

Status model_set_serving(Context *context, const char *name, bool serves) {
    return model_edit(context, &(Entry){ENTRY_AMEND_MODEL, name},
                      (ModelEdit){set_serving, &serves});
}

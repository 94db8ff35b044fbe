#include "daemon/service/adapters.h"

#include "daemon/service/collections.h"
#include "daemon/service/examining.h"
#include "daemon/service/loading.h"
#include "daemon/service/models.h"
#include "daemon/store/adapter.h"
#include "daemon/store/adapter_weights.h"

#include <stdlib.h>

typedef struct {
    const AdapterSpec *spec;
    Adapter *adapter;
    Adaptation adaptation;
    ModelFile *file; // NULL in the first edit, which hopes to find this adapter there already
    bool needs_file; // that edit found the name free
    Collection weights;
} Making;

static bool is_same(const Making *making, const Model *model) {
    return model->adapter && model->adapter->base.pinned == making->adapter->base.pinned &&
           model->adapter->seed == making->adapter->seed &&
           adaptation_equal(model->file->network->adaptation, &making->adaptation);
}

static Status put_locked(ModelEdit *edit) {
    Making *making = edit->arguments;
    Model *model = edit->model;
    if (making->spec->keep > 0) model->keep = making->spec->keep;
    model->is_unloaded = false;
    if (edit->former && is_same(making, model)) return model_edit_commit(edit);
    if (edit->former && model->adapter)
        return fail(STATUS_CONFLICT,
                    "\"%s\" is an adapter with another base, version, rank, alpha, targets or "
                    "seed; delete it first",
                    edit->name);
    if (edit->former) return fail_name_is_taken(edit->name, model);
    making->needs_file = !making->file;
    if (making->needs_file) return fail_no_model(edit->name);
    model->adapter = adapter_retain(making->adapter);
    return model_edit_install(edit, making->file, making->weights.items);
}

// One that exists stays with its version, so that a script can be run again.
static uint64_t choose_version(Tenant *tenant, const char *name, const AdapterSpec *spec) {
    registry_lock(&tenant->models);
    const Model *model = tenant_model(tenant, name);
    const ModelHold *base = model && model->adapter ? &model->adapter->base : NULL;
    const bool stays =
        base && spec->version == NEWEST_VERSION && strcmp(base->slot->slot.name, spec->base) == 0;
    const uint64_t version = stays ? base->pinned->number : spec->version;
    registry_unlock(&tenant->models);
    return version;
}

// Adapters that have one file share its plans.
static ModelFile *find_equal_file(Tenant *tenant, const Making *making) {
    ModelFile *file = NULL;
    registry_lock(&tenant->models);
    for (const Slot *slot = tenant->models.slots; slot && !file; slot = slot->hh.next) {
        const Model *model = ((const ModelSlot *)slot)->model;
        if (model && model->adapter &&
            model->adapter->base.pinned == making->adapter->base.pinned &&
            adaptation_equal(model->file->network->adaptation, &making->adaptation))
            file = model_file_retain(model->file);
    }
    registry_unlock(&tenant->models);
    return file;
}

static Status make_file(Making *making, Tenant *tenant) {
    const ModelLink *base = adapter_base_link(making->adapter);
    making->file = find_equal_file(tenant, making);
    if (making->file) return STATUS_OK;
    TRY(model_file_adapt(base->file, base->weights, &making->adaptation, &making->file));
    return file_examine(making->file);
}

static Status make_weights(Making *making, const char *name) {
    FrozenTensors *made = NULL;
    Status status = adapter_weights_create(making->file, making->adapter->seed, &made);
    for (size_t i = 0; status == STATUS_OK && i < made->count; i++) {
        const WeightName weight = weight_name(name, making->file->network->tensors[i].name);
        buffer_retain(made->items[i].buffer);
        status = collection_add(&making->weights, (NamedTensor){weight.text, made->items[i]});
    }
    frozen_release(made);
    return status;
}

// The hold keeps the base's version, so nothing is locked while the file and the weights are made.
static Status make(Making *making, Context *context, const char *name, ModelEdit edit) {
    const AdapterSpec *spec = making->spec;
    const Entry entry = {ENTRY_PUT_ADAPTER, name};
    Tenant *tenant = context->tenant;
    TRY(adapter_create(tenant, spec->base, choose_version(tenant, name, spec), spec->seed,
                       &making->adapter));
    TRY(adapter_spec_apply(spec, adapter_base_link(making->adapter)->file->network,
                           &making->adaptation));
    edit.base = spec->base;
    const Status status = model_edit(context, &entry, edit);
    if (!making->needs_file) return status;
    TRY(make_file(making, tenant));
    TRY(make_weights(making, name));
    return model_edit(context, &entry, edit);
}

Status adapter_put(Context *context, const char *name, const AdapterSpec *spec,
                   const ModelTerms *logged, ModelView view) {
    if (!logged) TRY(model_check_name(context->tenant, name));
    Making making = {spec};
    const Status status =
        make(&making, context, name, (ModelEdit){put_locked, &making, logged, view});
    collection_free(&making.weights);
    model_file_release(making.file);
    free(making.adaptation.targets);
    adapter_release(making.adapter);
    return status;
}

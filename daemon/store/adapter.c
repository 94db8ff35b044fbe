#include "daemon/store/adapter.h"

#include <inttypes.h>
#include <stdlib.h>

static Status hold_base(Adapter *adapter, ModelSlot *slot, uint64_t number) {
    const char *name = slot->slot.name;
    const Model *model = slot->model;
    if (!model) return fail(STATUS_NOT_FOUND, "there is no model \"%s\" to be the base", name);
    if (model_kind(model) != MODEL_ONNX)
        return fail(STATUS_BAD_PARAMETER, "\"%s\" is %s, and a base must be %s", name,
                    model_kind_text(model_kind(model)), model_kind_text(MODEL_ONNX));
    ModelVersion *version = NULL;
    TRY(status_about(model_find_version(model, name, number, &version), "base", name));
    adapter->base = model_hold_begin(slot, version);
    return STATUS_OK;
}

Status adapter_create(Tenant *tenant, const char *base, uint64_t version, uint64_t seed,
                      Adapter **adapter) {
    *adapter = malloc(sizeof **adapter);
    if (!*adapter) return fail_out_of_host_memory();
    **adapter = (Adapter){1, .seed = seed};
    Slot *slot = NULL;
    TRY(registry_open(&tenant->models, base, ACCESS_READ, &slot));
    const Status status = hold_base(*adapter, (ModelSlot *)slot, version);
    slot_close(slot);
    return status;
}

Adapter *adapter_retain(Adapter *adapter) {
    if (adapter) adapter->references++;
    return adapter;
}

void adapter_release(Adapter *adapter) {
    if (!adapter || --adapter->references > 0) return;
    if (adapter->base.slot) model_hold_end(&adapter->base);
    free(adapter);
}

Status check_has_no_adapter(const ModelSlot *base, const ModelVersion *version) {
    Registry *table = base->slot.registry;
    NameList adapters = {0};
    registry_lock(table);
    for (const Slot *slot = table->slots; slot; slot = slot->hh.next) {
        const Adapter *adapter = slot->exists ? ((const ModelSlot *)slot)->model->adapter : NULL;
        if (adapter && adapter->base.slot == base && (!version || adapter->base.pinned == version))
            name_list_add(&adapters, slot->name);
    }
    registry_unlock(table);
    if (!adapters.text[0]) return STATUS_OK;
    if (version)
        return fail(STATUS_CONFLICT,
                    "version %" PRIu64 " is pinned by adapters; delete these first: %s",
                    version->number, adapters.text);
    return fail(STATUS_CONFLICT, "model \"%s\" is the base of adapters; delete these first: %s",
                base->slot.name, adapters.text);
}

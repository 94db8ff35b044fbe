#include "daemon/store/model_usage.h"

typedef struct {
    AddressMap counted;
    size_t bytes;
    Status status;
} Count;

static void count_once(void *context, const Contents *contents) {
    Count *count = context;
    if (count->status != STATUS_OK || address_map_get(&count->counted, contents->buffer, NULL))
        return;
    count->status = address_map_add(&count->counted, contents->buffer, 0);
    count->bytes += shape_bytes(&contents->shape, contents->datatype);
}

static void count_model(Count *count, const Model *model) {
    count->bytes = 0;
    if (model->file) model_file_visit_contents(model->file, count_once, count);
    for (size_t i = 0; i < model->version_count; i++)
        version_visit_contents(model->versions[i], count_once, count);
}

static Status measure_kind(const Tenant *tenant, ModelKind kind, Count *count, AddressMap *bytes) {
    for (const Slot *slot = tenant->models.slots; slot; slot = slot->hh.next) {
        const Model *model = ((const ModelSlot *)slot)->model;
        if (!model || model_kind(model) != kind || version_is_live(model_newest(model))) continue;
        const Slot *tensor = bytes->table ? NULL : tenant->tensors.slots;
        for (; tensor; tensor = tensor->hh.next)
            if (tensor->exists) count_once(count, &((const Resident *)tensor)->contents);
        count_model(count, model);
        TRY(count->status);
        TRY(address_map_add(bytes, slot, count->bytes));
    }
    return STATUS_OK;
}

// ONNX models come first, and so have what they share with their adapters and with programs.
Status models_measure(const Tenant *tenant, AddressMap *bytes) {
    Count count = {0};
    Status status = STATUS_OK;
    for (ModelKind kind = 0; status == STATUS_OK && kind < MODEL_KIND_COUNT; kind++)
        status = measure_kind(tenant, kind, &count, bytes);
    address_map_free(&count.counted);
    return status;
}

size_t model_host_bytes(const Model *model) {
    size_t bytes = model->program ? model->program->charged : model->file->charged;
    for (size_t i = 0; i < model->version_count; i++) {
        const ModelVersion *version = model->versions[i];
        const FrozenTensors *own =
            version->program ? version->linkage.tensors : version->linkage.links[0].weights;
        bytes += version->charged + (own ? own->charged : 0);
    }
    return bytes;
}

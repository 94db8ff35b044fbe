#include "daemon/durable/snapshot_models.h"

#include "daemon/durable/model_text.h"
#include "daemon/durable/program_text.h"
#include "daemon/store/address_map.h"
#include "protocol/array.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct {
    Snapshot *snapshot;
    Text *text;
    AddressMap items; // from buffers
    size_t mapped_count;
    Names skeletons; // by digest
    const ModelFile **adapted;
    size_t adapted_count;
    AddressMap adapted_places;

    // What a buffer that has no item yet is named after.
    const char *model;
    uint64_t version;
    size_t place;
} Taker;

static Status add_item(const Taker *taker, const char *kind, const char *name,
                       const Contents *contents) {
    Item *item = NULL;
    TRY(items_add(&taker->snapshot->items, kind, name,
                  (Tensor){NULL, contents->datatype, contents->shape}, &item));
    snapshot_borrow(item, contents->buffer);
    return STATUS_OK;
}

// Only when a version asks, so that a tenant with none pays nothing.
static Status map_new_items(Taker *taker) {
    const Items *items = &taker->snapshot->items;
    for (; taker->mapped_count < items->count; taker->mapped_count++) {
        const Item *item = &items->items[taker->mapped_count];
        if (item->is_whole) TRY(address_map_add(&taker->items, item->loan, taker->mapped_count));
    }
    return STATUS_OK;
}

// The newest version that has a buffer names it, and is the last to be dropped. So its key stays.
static Status take_contents(Taker *taker, const Contents *contents) {
    const Items *items = &taker->snapshot->items;
    size_t item = items->count;
    TRY(map_new_items(taker));
    taker->place++;
    if (!address_map_get(&taker->items, contents->buffer, &item)) {
        char name[2 * MAX_NAME_BYTES];
        snprintf(name, sizeof name, "%s/%" PRIu64 "/%zu", taker->model, taker->version,
                 taker->place);
        TRY(add_item(taker, KIND_FROZEN, name, contents));
    }
    text_append_quoted(taker->text, item_key(items, &items->items[item]));
    return STATUS_OK;
}

// [key, name] for each, or [key] if it has no name.
static Status take_frozen(Taker *taker, const char *member, const FrozenTensors *frozen) {
    if (!frozen) return STATUS_OK;
    text_printf(taker->text, ",\"%s\":[", member);
    for (size_t i = 0; i < frozen->count; i++) {
        text_separate(taker->text);
        text_append_string(taker->text, "[");
        TRY(take_contents(taker, &frozen->items[i]));
        if (frozen->names[i]) text_append_string(taker->text, ",");
        if (frozen->names[i]) text_append_quoted(taker->text, frozen->names[i]);
        text_append_string(taker->text, "]");
    }
    text_append_string(taker->text, "]");
    return STATUS_OK;
}

static Status take_file(Taker *taker, const ModelFile *file) {
    const char *digest = file->terms.digest.text;
    file_print_terms(taker->text, &file->terms);
    if (names_get(&taker->skeletons, digest, NULL)) return STATUS_OK;
    TRY(names_set(&taker->skeletons, digest, 0));
    return add_item(taker, KIND_SKELETON, digest, &file->skeleton);
}

static Status refer_to_file(Taker *taker, const ModelFile *file) {
    if (!file->base) return take_file(taker, file);
    size_t place = taker->adapted_count;
    if (!address_map_get(&taker->adapted_places, file, &place)) {
        TRY(address_map_add(&taker->adapted_places, file, place));
        TRY(ARRAY_APPEND(taker->adapted, taker->adapted_count, file));
    }
    text_printf(taker->text, ",\"adaptation\":%zu", place);
    return STATUS_OK;
}

static Status take_link(Taker *taker, const ModelUse *use, const ModelLink *link) {
    text_separate(taker->text);
    text_printf(taker->text, "{\"version\":%" PRId64 ",\"model\":", (int64_t)use->version);
    text_append_quoted(taker->text, use->model ? use->model : "");
    TRY(refer_to_file(taker, link->file));
    TRY(take_frozen(taker, "weights", link->weights));
    text_append_string(taker->text, "}");
    return STATUS_OK;
}

static Status take_version(Taker *taker, const ModelVersion *version) {
    Text *text = taker->text;
    taker->version = version->number;
    taker->place = 0;
    text_separate(text);
    text_append_string(text, "{\"links\":[");
    for (size_t i = 0; i < version->linkage.link_count; i++)
        TRY(take_link(taker, &version->function->uses[i], &version->linkage.links[i]));
    text_append_string(text, "]");
    TRY(take_frozen(taker, "tensors", version->linkage.tensors));
    if (version->program) text_append_string(text, ",\"definition\":");
    if (version->program) text_append_quoted(text, version->program->source.data);
    text_append_string(text, "}");
    return STATUS_OK;
}

static Status take_model(Taker *taker, const char *name, const Model *model) {
    Text *text = taker->text;
    taker->model = name;
    text_separate(text);
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, name);
    model_print_terms(text, model);
    adapter_print(text, model);
    text_printf(text, ",\"last_version\":%" PRIu64 ",", model->last_number);
    if (model->program) {
        program_print(text, model->program);
    } else {
        text_printf(text, "\"changed\":%s",
                    model_has_unpublished_changes(model) ? "true" : "false");
        TRY(refer_to_file(taker, model->file));
    }
    text_append_string(text, ",\"published\":[");
    for (size_t i = model->version_count; i-- > 0;)
        if (!version_is_live(model->versions[i])) TRY(take_version(taker, model->versions[i]));
    text_append_string(text, "]}");
    return STATUS_OK;
}

static Status take_kind(Taker *taker, const Registry *table, ModelKind kind) {
    static const char *const members[MODEL_KIND_COUNT] = {"models", "adapters", "programs"};
    text_printf(taker->text, ",\"%s\":[", members[kind]);
    for (const Slot *slot = table->slots; slot; slot = slot->hh.next) {
        const Model *model = ((const ModelSlot *)slot)->model;
        if (model && model_kind(model) == kind) TRY(take_model(taker, slot->name, model));
    }
    text_append_string(taker->text, "]");
    return STATUS_OK;
}

// A published program may be all that is left with the base's weights. No model has an empty name.
static Status take_adaptations(Taker *taker) {
    Text *text = taker->text;
    taker->model = "";
    text_append_string(text, ",\"adaptations\":[");
    for (size_t i = 0; i < taker->adapted_count; i++) {
        const ModelFile *file = taker->adapted[i];
        taker->version = i;
        taker->place = 0;
        text_separate(text);
        text_printf(text, "{\"place\":%zu", i);
        adaptation_print(text, file->network->adaptation);
        TRY(take_file(taker, file->base));
        TRY(take_frozen(taker, "weights", file->base_weights));
        text_append_string(text, "}");
    }
    text_append_string(text, "]");
    return STATUS_OK;
}

static Status take_all(Taker *taker, const Registry *table) {
    for (ModelKind kind = 0; kind < MODEL_KIND_COUNT; kind++) TRY(take_kind(taker, table, kind));
    return take_adaptations(taker);
}

Status snapshot_take_models(Snapshot *snapshot, Tenant *tenant) {
    Taker taker = {snapshot, &snapshot->description};
    registry_lock(&tenant->models);
    const Status status = take_all(&taker, &tenant->models);
    registry_unlock(&tenant->models);
    address_map_free(&taker.items);
    address_map_free(&taker.adapted_places);
    free((void *)taker.adapted);
    names_free(&taker.skeletons);
    return status;
}

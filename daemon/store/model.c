#include "daemon/store/model.h"

#include "daemon/store/adapter.h"
#include "protocol/array.h"

#include <inttypes.h>
#include <stdio.h>

static _Atomic uint64_t last_stamp;

Status model_copy(const Model *original, Model **copy) {
    Model *model = *copy = malloc(sizeof *model);
    if (!model) return fail_out_of_host_memory();
    *model = (Model){.keep = USUAL_KEEP};
    if (!original) return STATUS_OK;
    model_set_program(model, original->program);
    model->adapter = adapter_retain(original->adapter);
    if (original->file) TRY(model_set_file(model, original->file, original->weights));
    for (size_t i = 0; i < original->version_count; i++) {
        TRY(ARRAY_APPEND(model->versions, model->version_count, original->versions[i]));
        version_retain(original->versions[i]);
    }
    model->published_at = original->published_at;
    model->last_number = original->last_number;
    model->keep = original->keep;
    model->is_unloaded = original->is_unloaded;
    model->is_from_repository = original->is_from_repository;
    return STATUS_OK;
}

void model_destroy(Model *model) {
    if (!model) return;
    for (size_t i = 0; i < model->version_count; i++) version_release(model->versions[i]);
    stored_program_discard(model->program);
    model_file_release(model->file);
    adapter_release(model->adapter);
    free((void *)model->versions);
    free((void *)model->weights);
    free(model);
}

void model_slot_empty(Slot *slot) {
    model_destroy(((ModelSlot *)slot)->model);
}

void model_set_program(Model *model, StoredProgram *program) {
    stored_program_keep(program);
    stored_program_discard(model->program);
    model->program = program;
}

Status model_set_file(Model *model, ModelFile *file, Resident *const *weights) {
    Resident **copy = (Resident **)array_copy((const void *)weights, file->network->weight_count,
                                              sizeof *weights);
    if (!copy) return fail_out_of_host_memory();
    model_file_retain(file);
    model_file_release(model->file);
    free((void *)model->weights);
    model->file = file;
    model->weights = copy;
    return STATUS_OK;
}

Status model_add_version(Model *model, ModelVersion *version, uint64_t number) {
    if (model->version_count > 0 && version_is_live(model->versions[0]))
        model_remove_version(model, 0);
    TRY(ARRAY_APPEND(model->versions, model->version_count, version));
    model->last_number = version_retain(version)->number = number;
    if (version_is_live(version)) return STATUS_OK;
    version->linkage.version = number;
    version->linkage.stamp = ++last_stamp;
    return STATUS_OK;
}

void model_remove_version(Model *model, size_t place) {
    version_release(model->versions[place]);
    model->version_count--;
    for (size_t i = place; i < model->version_count; i++)
        model->versions[i] = model->versions[i + 1];
}

ModelHold model_hold_begin(ModelSlot *slot, ModelVersion *pinned) {
    slot->holds++;
    if (pinned) version_retain(pinned)->pins++;
    return (ModelHold){slot, pinned};
}

void model_hold_end(const ModelHold *hold) {
    if (hold->pinned) hold->pinned->pins--;
    version_release(hold->pinned);
    hold->slot->holds--;
}

const char *model_kind_text(ModelKind kind) {
    static const char *const texts[MODEL_KIND_COUNT] = {"an ONNX model", "an adapter",
                                                        "a stored program"};
    return texts[kind];
}

Status model_check_is_onnx(const Model *model, const char *name) {
    if (!model) return fail(STATUS_NOT_FOUND, "there is no model \"%.255s\"", name);
    if (model->file) return STATUS_OK;
    return fail(STATUS_BAD_PROGRAM, "\"%s\" is a stored program, and a step runs only ONNX models",
                name);
}

Status model_find_version(const Model *model, const char *name, uint64_t number,
                          ModelVersion **version) {
    if (!model) return fail_no_model(name);
    for (size_t i = model->version_count; i-- > 0;) {
        *version = model->versions[i];
        if (number == NEWEST_VERSION || (*version)->number == number) return STATUS_OK;
    }
    *version = NULL;
    NameList known = {0};
    for (size_t i = 0; i < model->version_count; i++) {
        char text[24];
        snprintf(text, sizeof text, "%" PRIu64, model->versions[i]->number);
        name_list_add(&known, text);
    }
    return fail(STATUS_NOT_FOUND, "unknown model version \"%" PRIu64 "\"; known: %s", number,
                known.text);
}

bool model_has_unpublished_changes(const Model *model) {
    for (size_t i = 0; i < model_weight_count(model); i++)
        if (model->weights[i]->version > model->published_at) return true;
    return false;
}

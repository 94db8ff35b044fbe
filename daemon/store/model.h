// What a tenant keeps under a name that can be called: a stored program, an ONNX file or an
// adapter of one, and the versions that were published from it.
//
// A model in the table never changes. A command edits a copy, which then takes its place. So it can
// be read under its slot's lock or the table's mutex, and a call keeps only the version that it
// runs.
#pragma once

#include "daemon/store/model_version.h"

// For `published_at`.
#define PUBLISHED_NOW UINT64_MAX

typedef struct Adapter Adapter;

// Each may hold those before it.
typedef enum { MODEL_ONNX, MODEL_ADAPTER, MODEL_PROGRAM, MODEL_KIND_COUNT } ModelKind;

typedef struct {
    // What the next version is made from: a program, or else a file and its working weights.
    StoredProgram *program;
    ModelFile *file;
    Resident **weights;
    Adapter *adapter;      // if the file is one's
    uint64_t published_at; // a weight of a later version number has changed since

    ModelVersion **versions; // oldest first, and never none
    size_t version_count;
    uint64_t last_number;
    size_t keep;
    bool is_unloaded;
    bool is_from_repository; // its file, so a start looks there for a newer one
} Model;

struct ModelSlot {
    Slot slot;
    Model *model;
    atomic_size_t holds; // by stored programs and adapters; it rises under the lock
};

// With NULL, a new one. Destroy it whatever the result.
Status model_copy(const Model *original, Model **copy);
// Takes NULL.
void model_destroy(Model *model);
void model_slot_empty(Slot *slot);

// Each takes a reference of its own. The weights exist by the commit, and until then are claimed.
void model_set_program(Model *model, StoredProgram *program);
Status model_set_file(Model *model, ModelFile *file, Resident *const *weights);
// As the newest, in place of a live one. Its number is above the others'.
Status model_add_version(Model *model, ModelVersion *version, uint64_t number);
void model_remove_version(Model *model, size_t place);

// Under the slot's lock. `pinned` may be NULL.
ModelHold model_hold_begin(ModelSlot *slot, ModelVersion *pinned);
void model_hold_end(const ModelHold *hold);

// As in "a stored program".
const char *model_kind_text(ModelKind kind);

// These take NULL for a name that has none. The number may be NEWEST_VERSION.
Status model_check_is_onnx(const Model *model, const char *name);
Status model_find_version(const Model *model, const char *name, uint64_t number,
                          ModelVersion **version);

// With its weights locked, or the gate closed.
bool model_has_unpublished_changes(const Model *model);

// With the table's mutex. NULL if there is none.
static inline const Model *tenant_model(const Tenant *tenant, const char *name) {
    const ModelSlot *slot = (const ModelSlot *)registry_find(&tenant->models, name);
    return slot ? slot->model : NULL;
}

static inline ModelKind model_kind(const Model *model) {
    if (model->program) return MODEL_PROGRAM;
    return model->adapter ? MODEL_ADAPTER : MODEL_ONNX;
}

static inline ModelVersion *model_newest(const Model *model) {
    return model->versions[model->version_count - 1];
}

static inline size_t model_weight_count(const Model *model) {
    return model && model->file ? model->file->network->weight_count : 0;
}

#define fail_unloaded(name)                                                                        \
    fail(STATUS_CONFLICT, "model \"%s\" is unloaded; load it to call it", name)
#define fail_name_is_taken(name, model)                                                            \
    fail(STATUS_CONFLICT, "\"%s\" is %s; delete it first", name, model_kind_text(model_kind(model)))
#define fail_no_model(name)                                                                        \
    fail(STATUS_NOT_FOUND, "there is no stored program or model \"%.255s\"", name)

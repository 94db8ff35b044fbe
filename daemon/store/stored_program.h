// A program kept under a model's name. It is counted, so that a call outlasts its deletion. While a
// model has it, it holds the tensors and the models that it names.
#pragma once

#include "daemon/store/claims.h"
#include "daemon/store/model_file.h"

enum { MAX_DEFINITION_BYTES = 1 << 20 };

typedef struct ModelSlot ModelSlot;
typedef struct ModelVersion ModelVersion;

// It keeps a model from being deleted.
typedef struct {
    ModelSlot *slot;
    ModelVersion *pinned; // NULL, or the version that it keeps too
} ModelHold;

typedef struct {
    atomic_size_t references;
    atomic_size_t keepers; // those of them for which it holds
    Tenant *tenant;
    atomic_size_t charged;
    Text source; // as its user wrote it
    // If it holds models, these two are under their table's mutex: another network needs another
    // function. Nothing else of it changes.
    Function *function;
    bool is_unread; // since the start, so the function has only its signature
    char *defect;   // why it cannot be called, if an earlier release took what this one refuses
    Claims held;
    ModelHold *held_models;
    size_t held_model_count;
    _Atomic uint64_t deferred; // as a slot's, since a call has the program and not the slot
} StoredProgram;

// Takes the function, and copies the text. Discard the program whatever the result.
Status stored_program_create(Tenant *tenant, Function *function, const char *text, size_t size,
                             StoredProgram **program);
// Once its function has declared its outputs.
Status stored_program_seal(StoredProgram *program);
// The tensor must exist.
Status stored_program_hold(StoredProgram *program, const char *tensor);
// So must the version, which may be NEWEST_VERSION or WORKING_WEIGHTS.
Status stored_program_hold_model(StoredProgram *program, const char *name, uint64_t version);
// Takes a reference of its own.
void stored_program_set_function(StoredProgram *program, Function *function);

// A reference for which it goes on holding, and the end of one. All four take NULL.
StoredProgram *stored_program_keep(StoredProgram *program);
void stored_program_discard(StoredProgram *program);
StoredProgram *stored_program_retain(StoredProgram *program);
void stored_program_release(StoredProgram *program);

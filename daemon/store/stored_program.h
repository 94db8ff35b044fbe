// A program kept under a model's name. It never changes once it is in the table, and is counted, so
// that a call outlasts its deletion. While it is in the table it holds the tensors that it names.
#pragma once

#include "daemon/command/function.h"
#include "daemon/scheduler/batch_queue.h"
#include "daemon/store/claims.h"
#include "daemon/store/statistics.h"

enum { MAX_DEFINITION_BYTES = 1 << 20 };

typedef struct {
    atomic_size_t references;
    Tenant *tenant;
    size_t charged;
    Text source; // as its user wrote it
    Function *function;
    char *defect; // why it cannot be called, if an earlier release took what this one refuses
    Claims held;
    _Atomic uint64_t deferred; // as a slot's, since a call has the program and not the slot
    ModelStatistics statistics;
    BatchQueue batch_queue;
} StoredProgram;

typedef struct {
    Slot slot;
    StoredProgram *program;
} ProgramSlot;

// Takes the function, and copies the text. Release the program whatever the result.
Status stored_program_create(Tenant *tenant, Function *function, const char *text, size_t size,
                             StoredProgram **program);
// Once its function has declared its outputs.
Status stored_program_seal(StoredProgram *program);
// The tensor must exist.
Status stored_program_hold(StoredProgram *program, const char *tensor);
// Ends its holds, and then releases it: for one that has left the table, or never got there.
void stored_program_discard(StoredProgram *program);

// Takes a reference. NULL if there is none.
StoredProgram *stored_program_find(Tenant *tenant, const char *name);
// Both take NULL.
StoredProgram *stored_program_retain(StoredProgram *program);
void stored_program_release(StoredProgram *program);

void program_slot_empty(Slot *slot);

// A program kept under a model's name. It never changes once it is in the table, and is counted, so
// that a call outlasts its deletion. While it is in the table it holds the tensors that it names.
#pragma once

#include "daemon/store/claims.h"
#include "daemon/store/statistics.h"
#include "protocol/infer_request.h"

enum { MAX_STORED_PROGRAMS = 4096, MAX_DEFINITION_BYTES = 1 << 20 };

typedef struct {
    atomic_size_t references;
    Tenant *tenant;
    size_t charged;
    Text source;
    InferRequest definition;
    json_t *outputs; // each one's name, datatype and shape, as its metadata lists them
    Claims held;
    ModelStatistics statistics;
} StoredProgram;

typedef struct {
    Slot slot;
    StoredProgram *program;
} ProgramSlot;

// Parses a copy of the text. Release the program whatever the result.
Status stored_program_create(Tenant *tenant, const char *text, size_t size,
                             StoredProgram **program);
// The tensor must exist.
Status stored_program_hold(StoredProgram *program, const char *tensor);
// Ends its holds, and then releases it: for one that has left the table, or never got there.
void stored_program_discard(StoredProgram *program);

// Within a change. Replaces what has that name, or with NULL deletes it. On success, `*program`
// becomes the former one or NULL, for the caller to discard.
Status stored_program_swap(Tenant *tenant, const char *name, StoredProgram **program);

// Takes a reference. NULL if there is none.
StoredProgram *stored_program_find(Tenant *tenant, const char *name);
// Both take NULL.
StoredProgram *stored_program_retain(StoredProgram *program);
void stored_program_release(StoredProgram *program);

void program_slot_empty(Slot *slot);

// All the ways in which a tenant's lasting state can change.
//
// A change owns what it brings. Applying it swaps that with what was there, so afterwards it owns
// the former things, and change_release() is right either way.
#pragma once

#include "daemon/store/model.h"
#include "daemon/store/optimizer.h"
#include "daemon/store/session.h"

#define KEEP_TTL ((Nanoseconds) - 1)

// A tensor is created, replaced or, if the contents have no buffer, deleted.
typedef struct {
    Resident *tensor;
    Contents contents;
    Nanoseconds ttl; // 0: it stays
    bool sets_metadata;
    Metadata *metadata;
    bool is_lasting; // if it is new, no session owns it
} TensorChange;

// A tensor, a parameter's state or a round's sums moves to another buffer.
typedef struct {
    Buffer **home;
    Buffer *buffer;
    Optimizer *gains_state; // if it is a state that a parameter has not had
} BufferChange;

typedef struct {
    Resident *tensor;
    bool is_exported;
} ExportChange;

// An optimizer is created, changed or, if the definition has no parameters, deleted. The tensors of
// both definitions are locked.
typedef struct {
    Optimizer *optimizer;
    Definition *definition;
} DefinitionChange;

// An optimizer starts again from `step`, which its waiters are told.
typedef struct {
    Optimizer *optimizer;
    int64_t step;
    bool clears_counts; // of its parameters
    Round *round;       // NULL: it has none
} Restart;

// A model is created, replaced or, with NULL, deleted. It comes after any change to its weights.
typedef struct {
    ModelSlot *slot;
    Model *model;
} ModelChange;

// A session is opened or, with NULL, ended. The terms stay the caller's.
typedef struct {
    Session *session;
    const SessionTerms *terms;
} SessionChange;

typedef enum {
    CHANGE_TENSOR,
    CHANGE_WRITTEN, // a tensor's bytes, which gives it a new version
    CHANGE_BUFFER,
    CHANGE_EXPORT,
    CHANGE_DEFINITION,
    CHANGE_RESTART,
    CHANGE_SUBMISSION,
    CHANGE_MODEL,
    CHANGE_SESSION,
} ChangeKind;

typedef struct {
    ChangeKind kind;
    union {
        TensorChange tensor;
        Resident *written;
        BufferChange buffer;
        ExportChange export;
        DefinitionChange definition;
        Restart restart;
        Submission *submission; // stays its caller's
        ModelChange model;
        SessionChange session;
    };
    Slot *orphan; // what it replaces, if that was an ended session's: it then counts as created
} Change;

// The one function that alters the state, and only transactions call it. It cannot fail,
// and whoever holds a table's mutex sees all of the changes or none.
// `shown` are optimizers whose progress is now for all to see.
void changes_apply(const Context *context, Change *changes, size_t count, Slots shown);
void change_release(Change *change);

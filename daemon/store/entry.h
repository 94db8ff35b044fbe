// A command as the log tells it: enough to do it again on the state that it found.
#pragma once

#include "daemon/store/model_version.h"
#include "daemon/store/resident.h"

typedef struct {
    const char *name;
    Contents contents;
    int64_t count; // in a collection, with no buffer, it is this one INT64
    // In an entry, with no buffer, the bytes are here.
    const char *bytes;
    bool is_on_host;
} NamedTensor;

typedef enum {
    ENTRY_NOTHING, // it changes no value
    ENTRY_EXPORT,  // nor this, but from now on a crash loses what other processes write
    ENTRY_PUT,
    ENTRY_FILL,
    ENTRY_PATCH,
    ENTRY_MOVE,
    ENTRY_DELETE,
    ENTRY_PUT_ALL,
    ENTRY_CREATE_OPTIMIZER,
    ENTRY_CHANGE_OPTIMIZER,
    ENTRY_RESET_OPTIMIZER,
    ENTRY_DELETE_OPTIMIZER,
    ENTRY_PUT_STATE,
    ENTRY_PATCH_STATE,
    ENTRY_PUT_PROGRAM,
    ENTRY_LOAD_MODEL,  // its data is the weights and then the skeleton, or none for the same file
    ENTRY_PUT_ADAPTER, // with no data, since its weights follow from its seed
    ENTRY_PUBLISH,
    ENTRY_AMEND_MODEL, // which of its versions are left, and whether it serves
    ENTRY_DELETE_MODEL,
    ENTRY_CALL,
    ENTRY_OPEN_SESSION,
    ENTRY_END_SESSION,
    ENTRY_KIND_COUNT
} EntryKind;

// One call of a function, or one optimizer step. What it points to outlives its job.
typedef struct {
    const Function *function; // NULL: an optimizer step, whose inputs are gradients
    const Inference *request;
    bool is_flush;

    // Where the function came from, unless it is one op.
    ModelVersion *version;
    bool wants_newest; // and not that version by its number
    CacheKey steps;    // the JSON of their array, or of a request that has them
    Linkage *linkage;  // may be NULL; a run may bring it up to date

    // For the reply.
    const char *model;
    const char *id;

    Tally *tally; // its model's; may be NULL
} Invocation;

static inline bool invocation_wants_profile(const Invocation *invocation) {
    const Function *function = invocation->function;
    return invocation->request->wants_profile ||
           (function && function->signature.defaults.wants_profile);
}

// It borrows all that it points to. What a transaction's changes say is not repeated here: the
// names that are deleted, a definition, a model.
typedef struct {
    EntryKind kind;
    const char *name; // of tensors that are deleted together, their prefix
    const char *to;   // or a session's label
    size_t offset;
    Nanoseconds ttl;
    uint64_t element;           // that a tensor is filled with
    const NamedTensor *tensors; // the data that came with the command
    size_t tensor_count;
    const char **metadata; // NULL, or keys and values in turn and then NULL
    const Invocation *call;
} Entry;

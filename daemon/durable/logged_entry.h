// An entry as a start reads it from the log, with all that it takes to do it again.
#pragma once

#include "daemon/command/optimizer_spec.h"
#include "daemon/durable/loader.h"
#include "daemon/durable/model_text.h"
#include "daemon/store/entry.h"
#include "protocol/json_document.h"

// Zero is an empty one.
typedef struct {
    Entry entry;
    uint64_t runs;
    bool is_salvaged;     // so what it deletes may have been lost already
    const char *session;  // that it ran under, or NULL
    const char **deleted; // names, and then NULL
    Contents filled;      // with no buffer
    OptimizerSpec spec;
    const char *created_as;
    StoredProgram *program;
    ModelTerms model;
    FileTerms file;
    AdapterSpec adapter;
    uint64_t version;   // that a call is of, if it is a published one
    const char *source; // of a call's function, if it has one

    // What the above point into.
    LoadedItems data;
    NamedTensor *tensors;
    JsonDocument definition;
    Invocation call;
    Inference request;
} LoggedEntry;

// `record` outlives the entry. Free the entry whatever the result.
Status logged_entry_read(LoggedEntry *logged, json_t *record, ItemSource *source);
void logged_entry_free(LoggedEntry *logged);

// Fails if any is lost.
Status items_load_whole(LoadedItems *items, ItemSource *source, const json_t *listed);
// What follows its kind in its key.
const char *loaded_name(const Loaded *item);

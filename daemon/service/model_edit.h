// What the commands that change a model share: each edits a copy of it, under its lock.
#pragma once

#include "daemon/durable/model_text.h"
#include "daemon/store/transaction.h"

// Is shown the model as the call leaves it, while that cannot change. Zero shows nothing.
typedef struct {
    Text *text;
    void (*describe)(Text *text, const char *name, const Model *model);
} ModelView;

typedef struct ModelEdit ModelEdit;

struct ModelEdit {
    // The caller's to fill.
    Status (*action)(ModelEdit *edit);
    void *arguments;
    const ModelTerms *logged; // in a replay
    ModelView view;
    StoredProgram *program; // whose models it reads; without one, publishing reads the model's own
    const char *base;       // of an adapter that it makes, which it reads too

    Transaction *transaction;
    const char *name;
    const Model *former; // NULL if there is none
    Model *model;        // a copy of that, or else a new one
    Claims claims;
};

// A whole transaction, for the model that the entry names.
Status model_edit(Context *context, const Entry *entry, ModelEdit edit);

// For the action. The tensors stay locked until it returns.
void model_edit_lock_tensors(ModelEdit *edit);
Status model_edit_add_version(const ModelEdit *edit, ModelVersion *version);
// Drops the versions that are not to be kept.
Status model_edit_commit(ModelEdit *edit);
Status model_edit_commit_deletion(ModelEdit *edit);

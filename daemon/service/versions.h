// Publishing a model or a stored program, rolling it back, and deleting it.
#pragma once

#include "daemon/service/model_edit.h"

// `logged` is NULL but in a replay.
Status model_publish(Context *context, const char *name, const ModelTerms *logged, ModelView view);
Status model_delete_version(Context *context, const char *name, uint64_t number);
// With its working weights.
Status model_delete(Context *context, const char *name);
// In a replay, for any entry that adds no version.
Status model_amend(Context *context, const Entry *entry, const ModelTerms *logged);

// For an edit's action. It locks the tensors that the program reads, and adds its version.
Status publish_program(ModelEdit *edit, StoredProgram *program);
// Claims the working weights that the model had, and refuses if anything else holds one. That has
// to be checked again under their locks.
Status claim_unheld_weights(ModelEdit *edit);
Status check_weights_unheld(const ModelEdit *edit);

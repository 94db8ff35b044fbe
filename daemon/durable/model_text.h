// What the log and a checkpoint both say of a model.
#pragma once

#include "daemon/command/adapter_spec.h"
#include "daemon/store/model.h"

#include <jansson.h>

// As a change left it. Which versions go depends on what pinned them just then, so the log says.
typedef struct {
    size_t keep;
    bool is_unloaded;
    uint64_t *numbers; // of its versions, oldest first
    size_t count;
    bool is_from_repository;
} ModelTerms;

// Each prints members, with a comma before them.
void model_print_terms(Text *text, const Model *model);
void file_print_terms(Text *text, const FileTerms *terms);
void adaptation_print(Text *text, const Adaptation *adaptation);
// The member "adapter", if it is one: the JSON that would make it. Its metadata has that too.
void adapter_print(Text *text, const Model *model);

// Free the numbers whatever the result. A record without them is of a live program.
Status model_read_terms(json_t *record, ModelTerms *terms);
Status file_read_terms(json_t *record, FileTerms *terms);
// Each borrows from the record. Free the spec whatever the result. The first leaves out the base.
Status adaptation_read(json_t *record, AdapterSpec *spec);
Status adapter_read(json_t *record, AdapterSpec *spec);

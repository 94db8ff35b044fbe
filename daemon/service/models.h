// What a client can call: each operator that users can name, `optimizer_step`, and the tenant's
// stored programs.
#pragma once

#include "daemon/store/stored_program.h"

#define OPTIMIZER_STEP_MODEL "optimizer_step"
// What replies and metrics call a program that comes with its call.
#define STEPS_MODEL "run"

// With neither of the first two, it is `optimizer_step`.
typedef struct {
    StoredProgram *stored; // the caller releases it
    const Operator *op;
    ModelStatistics *statistics;
} FoundModel;

// A stored program comes before a built-in of its name.
Status model_find(Tenant *tenant, const char *name, FoundModel *model);
Status model_find_built_in(Tenant *tenant, const char *name, FoundModel *model);

// The built-ins, and then the stored programs. It runs under the latter's mutex.
typedef void ModelVisitor(void *context, const char *name, const ModelStatistics *statistics);
void models_visit(Tenant *tenant, ModelVisitor *visit, void *context);

// A built-in's place among its tenant's statistics is its operator's. The last has none.
size_t built_in_count(void);
const char *built_in_name(size_t index);

// What a client can call: each operator that users can name, `optimizer_step`, and the versions of
// the tenant's stored programs and ONNX models.
#pragma once

#include "daemon/store/model.h"

#define OPTIMIZER_STEP_MODEL "optimizer_step"
// What replies and metrics call a program that comes with its call.
#define STEPS_MODEL "run"

// With neither of the first two, it is `optimizer_step`. Zero is an empty one.
typedef struct {
    ModelVersion *version;
    const Operator *op;
    ModelStatistics *statistics;
    bool is_unloaded;

    // Once it is linked.
    Function *function;
    Linkage linkage;
} FoundModel;

// The tenant's own comes before a built-in of its name. The number may be NEWEST_VERSION.
Status model_find(Tenant *tenant, const char *name, uint64_t number, FoundModel *model);
Status model_find_built_in(Tenant *tenant, const char *name, uint64_t number, FoundModel *model);
// Gives a version all that a call needs, or says why it cannot be called.
Status found_model_link(FoundModel *model, const char *name);
void found_model_release(FoundModel *model);

// Says why no call could run. An optimizer that is missing is no reason, as a call may name
// another.
Status model_check_ready(Tenant *tenant, const char *name, uint64_t number);

// Refuses a built-in's name, unless the tenant had it first.
Status model_check_name(Tenant *tenant, const char *name);

// `version` is NULL for a built-in. It runs under the table's mutex.
typedef void ModelVisitor(void *context, const char *name, const ModelVersion *version,
                          const ModelStatistics *statistics);
// The built-ins, and then each version of the others.
void models_visit(Tenant *tenant, ModelVisitor *visit, void *context);

// A built-in's place among its tenant's statistics is its operator's. The last has none.
size_t built_in_count(void);
const char *built_in_name(size_t index);

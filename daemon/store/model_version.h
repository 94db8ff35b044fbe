// What a call of a model runs. A version is counted, so that a call outlasts its deletion.
//
// A published one never changes. A stored program that was never published has one *live* version,
// which reads the resident tensors and the models as they are.
#pragma once

#include "daemon/scheduler/batch_queue.h"
#include "daemon/store/linkage.h"
#include "daemon/store/statistics.h"
#include "daemon/store/stored_program.h"

enum { LIVE_VERSION = 1 };

struct ModelVersion {
    atomic_size_t references;
    Tenant *tenant;
    size_t charged;
    uint64_t number;
    atomic_size_t pins;     // by stored programs and adapters; it rises under its model's lock
    StoredProgram *program; // NULL for an ONNX file's
    Function *function;     // NULL if it is live
    Linkage linkage;
    char *defect; // why it cannot be called, if an earlier release took what this one refuses
    ModelStatistics statistics;
    BatchQueue batch_queue;
};

// Each takes references of its own. Release the version whatever the result.
Status version_create_live(StoredProgram *program, ModelVersion **version);
Status version_create_of_program(StoredProgram *program, Function *function, const Linkage *linkage,
                                 ModelVersion **version);
Status version_create_of_file(ModelLink link, ModelVersion **version);

// Once it is known whether its calls are joined, and before the first.
Status version_expect_calls(ModelVersion *version, const BatchingOptions *batching);

// Both take NULL.
ModelVersion *version_retain(ModelVersion *version);
void version_release(ModelVersion *version);

// A buffer that it shares with others is visited for each.
void version_visit_contents(const ModelVersion *version, ContentsVisitor *visit, void *context);
void model_file_visit_contents(const ModelFile *file, ContentsVisitor *visit, void *context);

static inline bool version_is_live(const ModelVersion *version) {
    return !version->function;
}

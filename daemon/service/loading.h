// Loading an ONNX file as a model.
#pragma once

#include "daemon/service/model_edit.h"

// Zero has the defaults.
typedef struct {
    Precision precision;
    bool runs_alone;        // its calls are never joined
    size_t keep;            // 0: as many versions as before, or the default
    uint64_t least_version; // for the number of a new one
    bool is_from_repository;
} LoadOptions;

// The same file and options add no version. The meter is charged for the host memory that reading
// takes, all of which is free again when this returns.
Status model_load(Context *context, const char *name, const OnnxSource *source,
                  const LoadOptions *options, Meter meter, ModelView view);
Status model_load_logged(Context *context, const Entry *entry, const FileTerms *terms,
                         const ModelTerms *logged);

// For an edit's action: commits the file and these weights of it as the model's next version.
Status model_edit_install(ModelEdit *edit, ModelFile *file, const NamedTensor *weights);

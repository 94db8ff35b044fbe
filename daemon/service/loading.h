// Loading an ONNX file as a model.
#pragma once

#include "daemon/graph/precision.h"
#include "daemon/store/context.h"
#include "protocol/onnx.h"

typedef struct Model Model;

// Is shown the model as the call leaves it, while that cannot change. Zero shows nothing.
typedef struct {
    Text *text;
    void (*describe)(Text *text, const char *name, const Model *model);
} ModelView;

// Zero has the defaults.
typedef struct {
    Precision precision;
    bool runs_alone; // its calls are never joined
    size_t keep;     // 0: as many versions as before, or the default
} LoadOptions;

// The same file and options add no version. The meter is charged for the host memory that reading
// takes, all of which is free again when this returns. Drop the context's draft afterwards.
Status model_load(Context *context, const char *name, const OnnxSource *source,
                  const LoadOptions *options, Meter meter, ModelView view);

// Unloads a model or a stored program, or lets it serve again.
Status model_set_serving(Context *context, const char *name, bool serves);

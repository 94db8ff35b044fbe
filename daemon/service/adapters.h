// Making an adapter of a model. From then on it is a model like any other.
#pragma once

#include "daemon/command/adapter_spec.h"
#include "daemon/service/model_edit.h"

// The same definition again changes no weight or version. `logged` is NULL but in a replay.
Status adapter_put(Context *context, const char *name, const AdapterSpec *spec,
                   const ModelTerms *logged, ModelView view);

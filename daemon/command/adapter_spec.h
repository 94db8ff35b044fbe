// An adapter as a request, the log or a checkpoint defines it.
#pragma once

#include "daemon/command/model_use.h"
#include "daemon/onnx/adaptation.h"

enum { USUAL_ADAPTER_RANK = 8, MAX_ADAPTER_RANK = 1024, MAX_ADAPTER_ALPHA = 1 << 20 };

// It borrows its strings.
typedef struct {
    const char *base;
    uint64_t version; // may be NEWEST_VERSION
    uint64_t seed;
    size_t keep; // 0: as many versions as before, or the default
    size_t rank;
    double alpha;
    const char **targets; // initializers or working weights, by name. With none, all that can be
    size_t target_count;
} AdapterSpec;

// Free its targets whatever the result.
Status adapter_spec_apply(const AdapterSpec *spec, Network *base, Adaptation *adaptation);
void adapter_spec_free(AdapterSpec *spec);

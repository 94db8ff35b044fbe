// An adapter's weights at the start, and merged into its base's. Both are worked out on the host,
// and so have the same bits on either device.
#pragma once

#include "daemon/store/linkage.h"

// Each A is uniform within ±1/√inputs, as PyTorch makes a Linear's, and each B is zero. Release the
// set whatever the result, here and below.
Status adapter_weights_create(const ModelFile *file, uint64_t seed, FrozenTensors **weights);

// The weights with which the base computes what this version of an adapter does.
Status adapter_weights_merge(const ModelLink *link, FrozenTensors **merged);

// An adapter's network: its base's, with W + alpha / rank · B·A in place of some matrices W.
//
// Its weights are each target's A and B in turn. The base's tensors follow them, weights and all.
#pragma once

#include "daemon/onnx/network.h"

// A matrix among the base's weights. Its A is [rank, inputs], and its B is [outputs, rank].
typedef struct {
    size_t weight;
    bool is_turned; // it is [inputs, outputs], and so gains the transpose of B·A
} AdapterTarget;

struct Adaptation {
    Network *base;
    size_t rank;
    double alpha;
    AdapterTarget *targets; // in the order of the weights
    size_t target_count;
};

// Lists the matrices that are multiplied by activations. Free the list whatever the result.
Status adaptation_find_targets(Adaptation *adaptation);
bool adaptation_equal(const Adaptation *a, const Adaptation *b);

// It copies the adaptation, and shares the base's nodes and constants.
Status network_adapt(const Adaptation *adaptation, Network **network);

static inline const NetworkTensor *adaptation_matrix(const Adaptation *adaptation, size_t target) {
    return &adaptation->base->tensors[adaptation->targets[target].weight];
}

static inline double adaptation_scale(const Adaptation *adaptation) {
    return adaptation->alpha / (double)adaptation->rank;
}

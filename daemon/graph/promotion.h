// Mixed types in arithmetic, as in PyTorch: flags beside integers become those integers, and either
// becomes the float type that is beside it. Two types of one kind are left for the op to refuse.
#pragma once

#include "daemon/graph/graph.h"

// Emits the casts, and gives the node a list of inputs that has their results.
Status promote_inputs(Graph *graph, Node *node);

// A count above 65,504 is infinite in FP16, which would make a mean 0. So such a `mul` or `div` is
// emitted in FP32, and only its result is rounded.
bool scales_fp16_by_integers(const Graph *graph, const Node *node);
Status emit_in_fp32(Graph *graph, const Node *node);

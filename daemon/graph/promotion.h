// Mixed types in arithmetic, as in PyTorch: flags beside integers become those integers, and either
// becomes the float type that is beside it. Two types of one kind are left for the op to refuse.
#pragma once

#include "daemon/graph/graph.h"

// Emits the casts, and gives the node a list of inputs that has their results.
Status promote_inputs(Graph *graph, Node *node);

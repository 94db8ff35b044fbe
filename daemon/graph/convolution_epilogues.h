// Moves into a convolution what follows it: a bias, a residual, and then a ReLU or another clamp,
// also where those are done in FP32 between two casts. It leaves nodes for graph_prune().
#pragma once

#include "daemon/graph/simplify.h"

// Free the graph whatever the result.
Status graph_fold_into_convolutions(Graph *graph, const Graph *source, Kept kept);

// The pass that drops the small kernels which exporters leave around indices: the wrapping of
// negative ones before a look-up, and masks that test whether a position is at least 0.
#pragma once

#include "daemon/graph/simplify.h"

// It leaves nodes for graph_prune(). Free the graph whatever the result.
Status graph_simplify_positions(Graph *graph, const Graph *source, Kept kept);

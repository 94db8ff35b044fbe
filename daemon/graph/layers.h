// The pass for a model's products, which have their biases by now. Those of a half type take in a
// GELU, on a GPU. Those that read one value, as for queries, keys and values, become one.
#pragma once

#include "daemon/graph/simplify.h"

// The source has its frozen nodes first. It leaves nodes for graph_prune(). Free the graph whatever
// the result.
Status graph_join_layers(Graph *graph, const Graph *source, Kept kept, bool is_host);

// A step of training narrows each FP32 weight anew. Most are small, so many share one kernel.
#pragma once

#include "daemon/graph/graph.h"

// Each such node takes the place of the first of its casts. Free the graph whatever the result.
Status graph_join_weight_casts(Graph *graph, const Graph *source);

// The pass that gives a model its precision. It is not for speed alone: every plan has it.
//
// Products take and give the half type, and what only moves their data stays in it. All else is
// still computed in FP32, so masks and sums cannot overflow. A value that a product reads is
// rounded for its other readers too, so that it is stored once.
#pragma once

#include "daemon/graph/simplify.h"

bool graph_has_lower_precision(const Graph *graph);
// It leaves nodes for graph_prune(). Free the graph whatever the result.
Status graph_narrow(Graph *graph, const Graph *source, Kept kept);

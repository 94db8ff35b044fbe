// Passes that leave less to compute. Each takes a graph whose values have concrete types, and keeps
// the values that are listed. Free the graph that it builds, whatever the result.
#pragma once

#include "daemon/graph/operator.h"

typedef struct {
    const ValueId *items;
    size_t count;
} Kept;

// Folds constants, rewrites what a constant makes cheaper, such as x * 1 and x ** 2, and merges
// equal nodes. It never makes a kept value into a view of an input.
Status graph_simplify(Graph *graph, const Graph *source, Kept kept);
// Drops the nodes on which no kept value depends.
Status graph_prune(Graph *graph, const Graph *source, Kept kept);

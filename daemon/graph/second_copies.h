// Keeps a plan to one prepared copy of each weight. It makes any other when it needs it.
#pragma once

#include "daemon/graph/frozen.h"

// Leaves in the list, of each input's copies, the one that is read first.
Status graph_drop_second_copies(const Graph *graph, Recipe *recipes, size_t *count);
// Moves each frozen node to just before its first reader, so that few of their results are alive at
// once. Free the graph whatever the result.
Status graph_put_frozen_last(Graph *graph, const Graph *source);

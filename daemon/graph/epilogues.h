// The pass that moves a bias and a ReLU into the product before them, which then applies them as
// it writes its result.
#pragma once

#include "daemon/graph/simplify.h"

// The source's values have concrete types. Free the graph whatever the result.
Status graph_fold_epilogues(Graph *graph, const Graph *source, Kept kept, bool is_host);

// The pass that joins elementwise nodes, and the broadcasts and reductions around them, into nodes
// that each run a fusion.
#pragma once

#include "daemon/graph/simplify.h"

// The source's values have concrete types. A node that joins no other stays as it is, unless
// `is_host` and a fusion is faster. Free the graph whatever the result.
Status graph_fuse(Graph *graph, const Graph *source, Kept kept, bool is_host);

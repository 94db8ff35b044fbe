// The pass that gives attention to one kernel, which reads the heads where their products left
// them.
#pragma once

#include "daemon/graph/simplify.h"

// The nodes that it replaces stay, for graph_prune(). Free the graph whatever the result.
Status graph_fuse_attention(Graph *graph, const Graph *source, Kept kept, const Backend *backend);
// The same before the gradients, for attention that they will go through.
Status graph_fuse_trained_attention(Graph *graph, const Graph *source, Kept kept,
                                    const Backend *backend);

// Keeps images' channels last, as the back ends' convolutions take them, from the first convolution
// through all that follows it and does not mind. It leaves nodes for graph_prune().
#pragma once

#include "daemon/graph/operator.h"

bool graph_has_convolution(const Graph *graph);
// Free the graph whatever the result.
Status graph_put_channels_last(Graph *graph, const Graph *source, bool is_host);

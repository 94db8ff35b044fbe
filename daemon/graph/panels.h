// For the CPU: makes each product by frozen weights a convolution of single pixels. Its weights are
// then packed into panels once, which a BLAS library would do in each call.
#pragma once

#include "daemon/graph/graph.h"

// Free the graph whatever the result.
Status graph_pack_products(Graph *graph, const Graph *source);

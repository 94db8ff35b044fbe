// The nodes that convolve and pool images whose channels are last. Only passes emit them.
#pragma once

#include "daemon/graph/operator.h"
#include "kernels/convolution.h"
#include "kernels/pooling.h"

// A convolution's inputs. The one in its goal's place is its output instead.
enum {
    CONVOLUTION_Y,
    CONVOLUTION_X,
    CONVOLUTION_WEIGHT,
    CONVOLUTION_BIAS,
    CONVOLUTION_RESIDUAL,
    CONVOLUTION_INPUTS,
};

// Only a gradient has the second.
enum { POOLING_X, POOLING_UPSTREAM, POOLING_INPUTS };

// Each adds `node`, with an operator and attributes that say what the work's sizes say.
Status add_convolution(Graph *graph, Node node, const Convolution *convolution);
Status add_pooling(Graph *graph, Node node, const Pooling *pooling);

// For a node that is "convolution". It has no tensors.
Convolution convolution_in(const Graph *graph, const Node *node);

// Of a convolution, a pooling or their gradients, in either layout. 0 for any other node.
double window_multiply_adds(const Graph *graph, const Node *node);

// The pass for reverse-mode differentiation.
#pragma once

#include "daemon/graph/graph.h"

typedef struct {
    ValueId loss;
    const char *origin;    // of the step that asks
    const char *optimizer; // its name, for an error
} Objective;

// Builds `graph` as `source`, whose values have types, followed by the nodes that take the loss
// back to the trained inputs. `gradients` gets a value for each input, or NO_VALUE if the loss does
// not depend on it. A gradient that meets a node with no rule for it is an error, never zero.
// Free the graph whatever the result.
Status graph_differentiate(Graph *graph, const Graph *source, const Objective *objective,
                           ValueId *gradients);

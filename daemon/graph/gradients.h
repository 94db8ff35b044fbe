// Reverse-mode differentiation: of a whole graph as a pass, and of a graph's last nodes in place.
#pragma once

#include "daemon/graph/graph.h"

enum { MAX_OBJECTIVES = 64 };

typedef struct {
    ValueId loss;
    const char *origin;    // of the step that asks
    const char *optimizer; // its name, for an error
} Objective;

// Builds `graph` as `source`, whose values have types, followed by the nodes that take each
// objective's loss back to the inputs that it trains. `gradients` gets a value for each input, or
// NO_VALUE if its loss does not depend on it. A gradient that meets a node with no rule for it is
// an error, never zero. Free the graph whatever the result.
Status graph_differentiate(Graph *graph, const Graph *source, const Objective *objectives,
                           size_t objective_count, ValueId *gradients);

// By value: whether it is computed from a trained input. NULL if memory is short.
bool *graph_find_trained(const Graph *graph);

// How far a graph has been built.
typedef struct {
    size_t nodes;
    size_t values;
} Mark;

static inline Mark graph_mark(const Graph *graph) {
    return (Mark){graph->node_count, graph->value_count};
}

// The results and the variables were made after `start`. A NO_VALUE among them is passed over.
typedef struct {
    Mark start;
    const char *origin; // of the step that asks
    const ValueId *results;
    const ValueId *upstream; // the gradient by each result
    size_t result_count;
    const ValueId *variables;
    ValueId *gradients; // gets the gradient by each variable, or NO_VALUE if none reaches it
    size_t variable_count;
} Sweep;

// Adds the nodes that take the results back to the variables.
Status graph_sweep(Graph *graph, const Sweep *sweep);

// Whether it is a scalar float.
Status check_is_loss(const Graph *graph, ValueId id);

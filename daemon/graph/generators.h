// A graph's random generators. Its nodes change nothing, so each draw is followed by a node that
// gives the next state, which the next draw reads. The run then stores the last one.
#pragma once

#include "daemon/graph/operator.h"

typedef struct {
    size_t input;  // among the graph's
    ValueId state; // after all draws so far
} Generator;

// Zero is an empty list. Free its items.
typedef struct {
    Generator *items;
    size_t count;
} Generators;

// As graph_add_node(), for a node that may draw. Its generator must be an input of the graph.
Status graph_add_drawing_node(Graph *graph, Generators *generators, const Node *node);

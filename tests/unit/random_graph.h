// Seeded random graphs of what fusion joins, and a little that it does not.
#pragma once

#include "tests/unit/graphs.h"

enum { MOST_RANDOM_VALUES = 256 };

// Its values have types. Free its graph.
typedef struct {
    Graph graph;
    Datatype datatype;
    InputSpec specs[MOST_RANDOM_VALUES];
    Output outputs[MOST_RANDOM_VALUES];
    size_t output_count;
    Objective objective; // its loss is NO_VALUE if nothing is trained
} RandomGraph;

// It is smooth where `datatype` is a half type, so that rounding decides nothing.
void make_random_graph(RandomGraph *made, uint64_t seed, Datatype datatype);
Plan *plan_random_graph(RandomGraph *made, FusionPolicy policy);

// Which dimension of an op's outputs each dimension of its inputs runs along.
//
// If a rule places input dimension a at b, then position i along b depends on nothing of that input
// but its position i along a, and is computed alike for every i and every length.
#pragma once

#include "daemon/graph/operator.h"

enum { NO_AXIS = -1 }; // the dimension is summed, searched, indexed or cut

// One dimension of one input of a node.
typedef struct {
    const Call *call; // the node's parameters, and its first inputs' shapes
    size_t input;
    int axis;
    int rank;
    int output_rank;
} InputAxis;

typedef struct {
    const char *const *ops; // ends in NULL
    // A result outside the output's rank is NO_AXIS too.
    int (*place)(const InputAxis *from);
    unsigned broadcasting; // bit i: a dimension of input i that has length 1 stands for any
    bool regroups;         // the dimension takes in, or gives up, some of those after it
} AxisRule;

// NULL if nothing is known of the operator.
const AxisRule *axis_rule_for(const Operator *op);

// Whole slices of a table, by indices.
typedef struct {
    ValueId table;
    ValueId index;
    size_t choices; // the length of the dimension that is indexed
} Selection;

// False unless it is an `index_select` or an `embedding`.
bool node_selection(const Graph *graph, const Node *node, Selection *selection);

// Where a `slice` cuts.
typedef struct {
    int axis;
    size_t start; // counted from the beginning
    size_t step;
} Cut;

Cut slice_cut(const Graph *graph, const Node *node);

// The graph into which a file's nodes are first translated, all of them. A value that follows from
// constants alone, as one that follows from shapes does, can be worked out on the host when a rule
// asks for it. In the end, only what the outputs need goes into the real graph.
#pragma once

#include "daemon/graph/operator.h"

enum { MAX_KNOWN_ELEMENTS = 1 << 20 };

typedef struct Fact Fact;

// Zero is an empty one.
typedef struct {
    Graph graph;
    Fact *facts; // by value
    size_t fact_count;
    size_t noted_nodes; // those whose outputs have facts
    // How much the host has worked: for shapes, and for rules that could do without.
    size_t spent[2];
    bool is_optional; // which of those is being spent
    Pool pool;
} Draft;

// Stands for the real graph's value `outer`. `data` is that of a constant, or else NULL.
Status draft_add_input(Draft *draft, ValueId outer, const ValueType *type, const void *data,
                       ValueId *id);

// The value's elements. It fails unless the host can work them out.
Status draft_compute(Draft *draft, ValueId id, Tensor *tensor);
// The same for a rule that can do without them, and reads them once.
bool draft_knows(Draft *draft, ValueId id, Tensor *tensor);
// Whether a known value has the same number of elements whatever the inputs' lengths.
bool draft_is_fixed(const Draft *draft, ValueId id);
// Zeroed memory for what a rule is going to work out.
Status draft_allocate(Draft *draft, size_t bytes, void **memory);

// Adds to `graph` what gives the node's outputs, which are the draft's `results`.
Status draft_commit(Draft *draft, Graph *graph, const Node *node, const ValueId *results);

void draft_free(Draft *draft);

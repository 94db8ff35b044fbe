// Which node writes each value of a graph, and which read it, for passes that look for patterns.
#pragma once

#include "daemon/graph/simplify.h"

// A position counts from 1, and 0 is none.
typedef struct {
    uint32_t writer;
    uint32_t reader;       // the first
    uint32_t reader_count; // a kept value has one more
} Use;

typedef struct {
    const Graph *graph;
    Use *items; // by value
} Uses;

// Free them whatever the result.
Status uses_create(Uses *uses, const Graph *graph, Kept kept);
void uses_free(Uses *uses);

// Each returns NULL if there is none, or if `op` is not NULL and it is another. They take NO_VALUE.
const Node *writer_of(const Uses *uses, ValueId id, const char *op);
const Node *only_reader(const Uses *uses, ValueId id, const char *op);

static inline size_t reader_count(const Uses *uses, ValueId id) {
    return uses->items[id].reader_count;
}

// Whether a node only changes one float type for another.
bool node_converts_floats(const Graph *graph, const Node *node);
// Whether it casts a half type to FP32, or gives the gradient of the opposite cast.
bool node_widens_halves(const Graph *graph, const Node *node);
// Whether it is a view through which gradients pass.
bool node_is_plain_view(const Graph *graph, const Node *node);
// Whether it converts floats, or is a plain view of the same shape.
bool node_keeps_values(const Graph *graph, const Node *node);
// What a value was before any such nodes.
ValueId before_conversions(const Uses *uses, ValueId id);
// For a node that multiplies or divides by a number: its other input, or else NO_VALUE.
ValueId scaled_input(const Graph *graph, const Node *node, double *factor);

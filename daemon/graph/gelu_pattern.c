#include "daemon/graph/gelu_pattern.h"

#include "daemon/graph/constants.h"

#include <math.h>

enum { MOST_NODES = 16 };

// coefficient * x^power * rest
typedef struct {
    double coefficient;
    int power;
    const Node *rest; // NULL is 1
} Monomial;

typedef struct {
    const Uses *uses;
    ValueId x;
    int budget; // of nodes to look at
} Search;

// NOLINTNEXTLINE(misc-no-recursion): the budget bounds it
static bool multiply_by(Search *search, ValueId id, Monomial *monomial) {
    id = before_conversions(search->uses, id);
    const Node *node = writer_of(search->uses, id, NULL);
    if (id == search->x) {
        monomial->power++;
        return true;
    }
    if (!node || search->budget-- == 0) return false;
    double factor = 1;
    const ValueId scaled = scaled_input(search->uses->graph, node, &factor);
    if (scaled != NO_VALUE) {
        monomial->coefficient *= factor;
        return multiply_by(search, scaled, monomial);
    }
    if (node_is(node, "mul") || node_is(node, "square"))
        return multiply_by(search, node->inputs[0], monomial) &&
               multiply_by(search, node->inputs[node->input_count - 1], monomial);
    if (monomial->rest) return false;
    monomial->rest = node;
    return true;
}

// Whether the value is that monomial, to the digits that people write. `op` is its rest's, or NULL.
static bool is_monomial(Search search, ValueId id, double coefficient, int power, const char *op,
                        const Node **rest) {
    Monomial found = {1};
    if (!multiply_by(&search, id, &found) || found.power != power ||
        !(fabs(found.coefficient / coefficient - 1) < 1e-4))
        return false;
    if (rest) *rest = found.rest;
    return op ? found.rest && node_is(found.rest, op) : !found.rest;
}

// tanh(sqrt(2 / pi) * (x + 0.044715 x^3))
static bool is_tanh_gate(Search search, const Node *gate) {
    const Node *sum = NULL;
    if (!is_monomial(search, gate->inputs[0], M_2_SQRTPI * M_SQRT1_2, 0, "add", &sum)) return false;
    const int linear = before_conversions(search.uses, sum->inputs[1]) == search.x;
    return is_monomial(search, sum->inputs[linear], 1, 1, NULL, NULL) &&
           is_monomial(search, sum->inputs[1 - linear], 0.044715, 3, NULL, NULL);
}

static bool is_gelu(Search search, ValueId y) {
    const Node *node = NULL;
    if (is_monomial(search, y, 1, 0, "gelu", &node))
        return before_conversions(search.uses, node->inputs[0]) == search.x;
    if (!is_monomial(search, y, 0.5, 1, "add", &node)) return false;
    for (int side = 0; side < 2; side++) {
        double one = 0;
        const Node *gate = writer_of(search.uses, node->inputs[1 - side], NULL);
        if (!gate || !literal_number(search.uses->graph, node->inputs[side], &one) || one != 1)
            continue;
        if (node_is(gate, "erf"))
            return is_monomial(search, gate->inputs[0], M_SQRT1_2, 1, NULL, NULL);
        return node_is(gate, "tanh") && is_tanh_gate(search, gate);
    }
    return false;
}

// The nodes that follow from x, until all their paths have met again in x's type.
const Node *gelu_pattern_find(const Uses *uses, ValueId x) {
    const Graph *graph = uses->graph;
    const ValueType *type = graph_type(graph, x);
    ValueId reached[MOST_NODES + 1] = {x};
    size_t count = 1;
    size_t open = reader_count(uses, x); // the reads of those that are still to come
    const size_t first = uses->items[x].reader;
    for (size_t at = first; at > 0 && at <= graph->node_count && at < first + MOST_NODES; at++) {
        const Node *node = &graph->nodes[at - 1];
        size_t reads = 0;
        for (size_t i = 0; i < node->input_count; i++)
            for (size_t k = 0; k < count; k++) reads += node->inputs[i] == reached[k];
        if (reads == 0) continue;
        if (node->output_count != 1 || node->outputs[0] == NO_VALUE) return NULL;
        const ValueId y = reached[count++] = node->outputs[0];
        open -= reads;
        if (open == 0 && graph_type(graph, y)->datatype == type->datatype &&
            shape_equal(&graph_type(graph, y)->shape, &type->shape) &&
            is_gelu((Search){uses, x, MOST_NODES}, y))
            return node;
        open += reader_count(uses, y);
    }
    return NULL;
}

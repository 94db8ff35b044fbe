#include "daemon/graph/positions.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/constants.h"
#include "daemon/graph/primitives.h"
#include "daemon/graph/row_rules.h"
#include "daemon/graph/uses.h"
#include "kernels/ops/indexing.h"

#include <stdlib.h>

// What all of a value's elements are.
typedef enum { UNKNOWN, NOT_NEGATIVE, ALL_TRUE } Knowledge;

typedef struct {
    Graph *graph;
    Uses uses;
    Knowledge *known; // by value
} Pass;

static bool is_integer(const Pass *pass, ValueId id, size_t wanted) {
    int64_t number = 0;
    return literal_integer(pass->graph, id, &number) && number == (int64_t)wanted;
}

static bool is_true(const Pass *pass, ValueId id) {
    double number = 0;
    return pass->known[id] == ALL_TRUE || (literal_number(pass->graph, id, &number) && number == 1);
}

static Knowledge learn(const Pass *pass, const Node *node) {
    const ValueId *in = node->inputs;
    if (node_is_view(pass->graph, node) || node_is(node, "expand")) return pass->known[in[0]];
    if (node_is(node, "ge") && pass->known[in[0]] == NOT_NEGATIVE && is_integer(pass, in[1], 0))
        return ALL_TRUE;
    if (node_is(node, "logical_and") && is_true(pass, in[0]) && is_true(pass, in[1]))
        return ALL_TRUE;
    if (!node_is(node, "arange")) return UNKNOWN;
    Call call;
    row_describe(&call, pass->graph, node, NULL);
    const bool rises = parameter_named(&call, "start") >= 0 && parameter_named(&call, "step") > 0;
    return rises ? NOT_NEGATIVE : UNKNOWN;
}

static Status add_conjunction(const Pass *pass, const Node *node) {
    const ValueId result = node->outputs[0];
    const int other = is_true(pass, node->inputs[0]);
    if (!is_true(pass, node->inputs[1 - other]) ||
        graph_type(pass->graph, node->inputs[other])->datatype != DATATYPE_BOOL)
        return graph_add_node(pass->graph, node);
    Builder b = {pass->graph, node->origin};
    const ValueId spread = expand(&b, node->inputs[other], shape_of(&b, result));
    TRY(b.status);
    return emit_alias(pass->graph, node->origin, spread, result);
}

static Status add_look_up(const Pass *pass, Node node) {
    const Node *position = writer_of(&pass->uses, node.inputs[0], "position");
    const size_t rows = graph_type(pass->graph, node.inputs[1])->shape.dims[0];
    if (!position || node.attribute_count > 0 || !is_integer(pass, position->inputs[1], rows) ||
        !datatype_is_signed_integer(graph_type(pass->graph, position->inputs[0])->datatype))
        return graph_add_node(pass->graph, &node);
    Attribute wraps;
    attribute_set(&wraps, WRAPS_INDICES, PARAMETER_FLAG, true);
    node.inputs = (ValueId[]){position->inputs[0], node.inputs[1]};
    node.attributes = &wraps;
    node.attribute_count = 1;
    return graph_add_node(pass->graph, &node);
}

static Status add_node(const Pass *pass, const Node *node) {
    if (node->outputs[0] != NO_VALUE) pass->known[node->outputs[0]] = learn(pass, node);
    if (node_is(node, "logical_and")) return add_conjunction(pass, node);
    return node_is(node, "embedding") ? add_look_up(pass, *node)
                                      : graph_add_node(pass->graph, node);
}

Status graph_simplify_positions(Graph *graph, const Graph *source, Kept kept) {
    TRY(graph_copy_values(graph, source));
    Pass pass = {graph, .known = calloc(source->value_count + 1, sizeof(Knowledge))};
    Status status = pass.known ? uses_create(&pass.uses, source, kept) : fail_out_of_host_memory();
    for (size_t i = 0; status == STATUS_OK && i < source->node_count; i++)
        status = add_node(&pass, &source->nodes[i]);
    uses_free(&pass.uses);
    free(pass.known);
    return status;
}

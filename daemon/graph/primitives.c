#include "daemon/graph/primitives.h"

#include "protocol/element.h"

static void launch_ones(const Launch *launch, const Node *node) {
    const Tensor output = launch_tensor(launch, node->outputs[0]);
    uint64_t one = 0;
    element_parse_string("1", output.datatype, &one);
    launch->lane->backend->fill(launch->lane, &output, &one);
}

Status emit_ones(Graph *graph, const char *origin, const ValueType *type, ValueId *ones) {
    static const Operator op = {"ones", .launch = launch_ones};
    TRY(graph_add_typed_value(graph, op.name, *type, ones));
    return graph_add_node(graph, &(Node){&op, origin, NULL, 0, ones, 1});
}

static bool always(const Graph *graph, const Node *node) {
    (void)graph;
    (void)node;
    return true;
}

Status through_view(Graph *graph, const Pullback *pullback) {
    const Node *node = pullback->node;
    return emit_view(graph, node->origin, pullback->upstream[0],
                     &graph_type(graph, node->inputs[0])->shape, &pullback->gradients[0]);
}

Status emit_alias(Graph *graph, const char *origin, ValueId x, ValueId alias) {
    static const Operator op = {"view",
                                {{{{"x", PORT_ANY, .derivative = DERIVATIVE_COMPUTED}}}, 1},
                                .is_view = always,
                                .differentiate = through_view};
    return graph_add_node(graph, &(Node){&op, origin, &x, 1, &alias, 1});
}

Status emit_view(Graph *graph, const char *origin, ValueId x, const Shape *shape, ValueId *view) {
    const ValueType type = {graph_type(graph, x)->datatype, *shape};
    TRY(graph_add_typed_value(graph, graph->values[x].name, type, view));
    return emit_alias(graph, origin, x, *view);
}

Status replace_by_alias(Graph *graph, size_t position, ValueId x) {
    const Node replaced = graph->nodes[position];
    TRY(emit_alias(graph, replaced.origin, x, replaced.outputs[0]));
    graph->nodes[position] = graph->nodes[--graph->node_count];
    graph->nodes[position].precision = replaced.precision;
    return STATUS_OK;
}

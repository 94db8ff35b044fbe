#include "daemon/graph/primitives.h"

#include "daemon/graph/operator.h"
#include "protocol/element.h"

// They are emitted by passes that know the types, so there is nothing to check.
static Status keep_type(Graph *graph, const Node *node) {
    (void)graph;
    (void)node;
    return STATUS_OK;
}

static Status emit(Graph *graph, Node node, const char *name, ValueType type, ValueId *output) {
    ValueId id = NO_VALUE;
    TRY(graph_add_value(graph, name, &id));
    graph->values[id].type = type;
    node.outputs = &id;
    node.output_count = 1;
    TRY(graph_emit(graph, &node));
    *output = id;
    return STATUS_OK;
}

static void launch_ones(const Launch *launch, const Node *node) {
    const Tensor output = launch_tensor(launch, node->outputs[0]);
    uint64_t one = 0;
    element_parse_string("1", output.datatype, &one);
    launch->lane->backend->fill(launch->lane, &output, &one);
}

Status emit_ones(Graph *graph, const char *origin, const ValueType *type, ValueId *ones) {
    static const Operator op = {"ones", .infer = keep_type, .launch = launch_ones};
    return emit(graph, (Node){&op, origin}, op.name, *type, ones);
}

static void launch_sum(const Launch *launch, const Node *node) {
    Call call = op_call(operator_find("add")->row, launch->lane->backend);
    call.inputs[0] = launch_tensor(launch, node->inputs[0]);
    call.outputs[0] = launch_tensor(launch, node->outputs[0]);
    for (size_t i = 1; i < node->input_count; i++) {
        call.inputs[1] = launch_tensor(launch, node->inputs[i]);
        op_launch(launch->lane, &call);
        call.inputs[0] = call.outputs[0];
    }
}

Status emit_sum(Graph *graph, const char *origin, const ValueId *terms, size_t count,
                ValueId *sum) {
    static const Operator op = {"sum", .infer = keep_type, .launch = launch_sum};
    const Value first = graph->values[terms[0]];
    if (count > 1)
        return emit(graph, (Node){&op, origin, terms, count}, first.name, first.type, sum);
    *sum = terms[0];
    return STATUS_OK;
}

static bool always(const Graph *graph, const Node *node) {
    (void)graph;
    (void)node;
    return true;
}

Status emit_view(Graph *graph, const char *origin, ValueId x, ValueId like, ValueId *view) {
    static const Operator op = {"view", .infer = keep_type, .is_view = always};
    const ValueType type = {graph_type(graph, x)->datatype, graph_type(graph, like)->shape};
    return emit(graph, (Node){&op, origin, &x, 1}, graph->values[x].name, type, view);
}

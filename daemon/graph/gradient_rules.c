#include "daemon/graph/gradient_rules.h"

#include "daemon/graph/primitives.h"

#include <string.h>

// Where the node has the tensor that one of its adjoint's ports stands for.
static size_t position_of(const Ports *ports, PortRole role, int index) {
    size_t position = 0;
    while (ports->items[position].role != role || ports->items[position].index != index) position++;
    return position;
}

static ValueId adjoint_input(const Pullback *pullback, const OperatorPort *port) {
    const Node *node = pullback->node;
    if (port->role == ROLE_INPUT) return node->inputs[port->index];
    if (!pullback->upstream) return NO_VALUE;
    return pullback->upstream[position_of(&node->op->outputs, ROLE_OUTPUT, port->index)];
}

// A loss's backward function writes the outputs too: the node's own, if it takes its place.
static Status adjoint_output(Graph *graph, const Pullback *pullback, const OperatorPort *port,
                             ValueId *output) {
    const Node *node = pullback->node;
    if (port->role == ROLE_OUTPUT) {
        *output = node->outputs[port->index];
        return pullback->upstream ? graph_add_value(graph, port->port.name, output) : STATUS_OK;
    }
    *output = NO_VALUE;
    if (!pullback->wanted[port->index]) return STATUS_OK;
    TRY(graph_add_value(graph, graph->values[node->inputs[port->index]].name, output));
    pullback->gradients[port->index] = *output;
    return STATUS_OK;
}

// The usual rule: one node that runs the row's backward function.
static Status emit_adjoint(Graph *graph, const Pullback *pullback) {
    Node node = *pullback->node;
    const Operator *adjoint = node.op->adjoint;
    ValueId inputs[MAX_PORTS];
    ValueId outputs[MAX_PORTS];
    for (size_t i = 0; i < adjoint->inputs.count; i++)
        inputs[i] = adjoint_input(pullback, &adjoint->inputs.items[i]);
    for (size_t i = 0; i < adjoint->outputs.count; i++)
        TRY(adjoint_output(graph, pullback, &adjoint->outputs.items[i], &outputs[i]));
    node.op = adjoint;
    node.inputs = inputs;
    node.input_count = adjoint->inputs.count;
    node.outputs = outputs;
    node.output_count = adjoint->outputs.count;
    return graph_emit(graph, &node);
}

// `NAME_grad` of a loss returns the loss, which has the usual rule. Its gradients have none.
static Status through_grad(Graph *graph, const Pullback *pullback) {
    const Node *node = pullback->node;
    size_t wanted = 0;
    while (!pullback->wanted[wanted]) wanted++;
    for (size_t i = 0; i < node->output_count; i++)
        if (node->op->outputs.items[i].role == ROLE_GRADIENT && pullback->upstream[i] != NO_VALUE)
            return op_refuse_gradient(node->op->inputs.items[wanted].port.name);
    return emit_adjoint(graph, pullback);
}

static Status through_add(Graph *graph, const Pullback *pullback) {
    (void)graph;
    pullback->gradients[0] = pullback->gradients[1] = pullback->upstream[0];
    return STATUS_OK;
}

static Status through_view(Graph *graph, const Pullback *pullback) {
    const Node *node = pullback->node;
    if (!node->op->is_view(graph, node)) return emit_adjoint(graph, pullback);
    return emit_view(graph, node->origin, pullback->upstream[0], node->inputs[0],
                     &pullback->gradients[0]);
}

void gradient_rules_assign(Operator *op) {
    if (op->is_backward)
        op->differentiate = through_grad;
    else if (op->is_view)
        op->differentiate = through_view;
    else
        op->differentiate = strcmp(op->name, "add") == 0 ? through_add : emit_adjoint;
    if (op->row->is_loss && !op->is_backward) op->differentiate_in_place = emit_adjoint;
}

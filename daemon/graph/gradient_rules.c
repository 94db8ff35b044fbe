#include "daemon/graph/gradient_rules.h"

#include "daemon/graph/derivation.h"
#include "daemon/graph/gradients.h"
#include "daemon/graph/primitives.h"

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

// One node that runs the row's backward function.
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

static Status through_view_or_copy(Graph *graph, const Pullback *pullback) {
    const Node *node = pullback->node;
    return node->op->is_view(graph, node) ? through_view(graph, pullback)
                                          : emit_adjoint(graph, pullback);
}

// Stand-ins for a node's inputs, so that a sweep from `start` ends at them.
typedef struct {
    Mark start;
    ValueId inputs[MAX_PORTS];
    ValueId variables[MAX_PORTS]; // those that are wanted
} StandIns;

static Status make_stand_ins(Graph *graph, const Pullback *pullback, StandIns *made) {
    const Node *node = pullback->node;
    Builder builder = {graph, node->origin};
    made->start = graph_mark(graph);
    for (size_t i = 0; i < node->input_count; i++) {
        const ValueId input = node->inputs[i];
        const Shape shape = shape_of(&builder, input);
        if (!graph_has(graph, input))
            made->inputs[i] = NO_VALUE;
        else if (node->op->inputs.items[i].port.derivative == DERIVATIVE_CONSTANT)
            made->inputs[i] = unary(&builder, "detach", input); // also for any later sweep
        else
            TRY(emit_view(graph, node->origin, input, &shape, &made->inputs[i]));
        made->variables[i] = pullback->wanted[i] ? made->inputs[i] : NO_VALUE;
    }
    return builder.status;
}

// `results` are the node's outputs, computed afresh from the stand-ins.
static Status sweep_to(Graph *graph, const Pullback *pullback, const StandIns *stand_ins,
                       const ValueId *results) {
    const Node *node = pullback->node;
    return graph_sweep(graph, &(Sweep){stand_ins->start, node->origin, results, pullback->upstream,
                                       node->output_count, stand_ins->variables,
                                       pullback->gradients, node->input_count});
}

// Only `NAME_grad` comes here: in a program, a composite's parts have taken its place.
static Status through_parts(Graph *graph, const Pullback *pullback) {
    StandIns stand_ins;
    TRY(make_stand_ins(graph, pullback, &stand_ins));
    Builder builder = {graph, pullback->node->origin};
    ValueId results[MAX_OUTPUTS];
    build_again(&builder, pullback->node, stand_ins.inputs, results);
    TRY(builder.status);
    return sweep_to(graph, pullback, &stand_ins, results);
}

// The node whose gradients a backward node gives, with no outputs.
static Node forward_node(const Node *node, const ValueId *inputs) {
    static const ValueId none[MAX_OUTPUTS] = {NO_VALUE, NO_VALUE, NO_VALUE};
    const Operator *op = node->op->forward;
    return (Node){op,   node->origin,      inputs,           op->inputs.count,
                  none, op->outputs.count, node->attributes, node->attribute_count};
}

typedef Status Differentiator(Graph *graph, const Pullback *pullback);

// Computes a backward node's gradients from `inputs` by a rule of the forward op. `results` gets
// them by the node's outputs.
static Status emit_gradients(Graph *graph, const Node *node, const ValueId *inputs,
                             const bool *is_needed, Differentiator *differentiate,
                             ValueId *results) {
    const Operator *op = node->op;
    ValueId upstream[MAX_OUTPUTS] = {NO_VALUE, NO_VALUE, NO_VALUE};
    bool wanted[MAX_INPUTS] = {0};
    ValueId gradients[MAX_INPUTS] = {NO_VALUE, NO_VALUE, NO_VALUE, NO_VALUE, NO_VALUE};
    for (size_t i = 0; i < node->input_count; i++)
        if (op->inputs.items[i].role == ROLE_UPSTREAM)
            upstream[op->inputs.items[i].index] = inputs[i];
    for (size_t i = 0; i < node->output_count; i++)
        if (op->outputs.items[i].role == ROLE_GRADIENT)
            wanted[op->outputs.items[i].index] = is_needed[i];
    const Node forward = forward_node(node, inputs);
    TRY(differentiate(graph, &(Pullback){&forward, upstream, wanted, gradients}));
    for (size_t i = 0; i < node->output_count; i++)
        if (op->outputs.items[i].role == ROLE_GRADIENT)
            results[i] = gradients[op->outputs.items[i].index];
    return STATUS_OK;
}

// `NAME_grad` of an op that has no backward function.
static Status lower_grad(Graph *graph, const Node *node) {
    bool is_needed[MAX_PORTS] = {0};
    ValueId results[MAX_PORTS] = {0};
    for (size_t i = 0; i < node->output_count; i++)
        is_needed[i] = graph_has(graph, node->outputs[i]);
    TRY(emit_gradients(graph, node, node->inputs, is_needed, node->op->forward->differentiate,
                       results));
    for (size_t i = 0; i < node->output_count; i++)
        if (is_needed[i]) TRY(emit_alias(graph, node->origin, results[i], node->outputs[i]));
    return STATUS_OK;
}

// The backward function of a linear op is its transpose, whose own is the op again.
static Status through_transpose(Graph *graph, const Pullback *pullback) {
    const Node *node = pullback->node;
    const size_t upstream = node->input_count - 1;
    ValueId inputs[MAX_PORTS] = {pullback->upstream[0]};
    for (size_t i = 1; i < upstream; i++) inputs[i] = node->inputs[i];
    const Node forward = forward_node(node, inputs);
    Builder builder = {graph, node->origin};
    build_again(&builder, &forward, inputs, &pullback->gradients[upstream]);
    return builder.status;
}

// A second derivative: the op's rule says what its backward function does in terms of other ops,
// and the gradient goes through those.
static Status through_rule_of_backward(Graph *graph, const Pullback *pullback) {
    const Node *node = pullback->node;
    StandIns stand_ins;
    TRY(make_stand_ins(graph, pullback, &stand_ins));
    bool is_needed[MAX_PORTS] = {0};
    ValueId results[MAX_PORTS] = {0};
    for (size_t i = 0; i < node->output_count; i++)
        is_needed[i] = pullback->upstream[i] != NO_VALUE;
    TRY(emit_gradients(graph, node, stand_ins.inputs, is_needed, through_rule, results));
    Builder builder = {graph, node->origin};
    const Node forward = forward_node(node, stand_ins.inputs);
    // A loss's own outputs come first.
    if (node->op->row->is_loss) build_again(&builder, &forward, stand_ins.inputs, results);
    TRY(builder.status);
    return sweep_to(graph, pullback, &stand_ins, results);
}

static Status refuse_second_derivative(const Pullback *pullback) {
    const Operator *op = pullback->node->op;
    size_t wanted = 0;
    while (!pullback->wanted[wanted]) wanted++;
    return fail(
        STATUS_BAD_PROGRAM,
        "input \"%s\" is being trained, and %s has no second derivative; write it "
        "with arithmetic and where, or pass its gradient through detach if that is a constant",
        op->inputs.items[wanted].port.name, op->row->name);
}

static Status through_backward(Graph *graph, const Pullback *pullback) {
    const Operator *op = pullback->node->op;
    bool is_second = false;
    for (size_t i = 0; i < op->outputs.count; i++)
        is_second |=
            op->outputs.items[i].role == ROLE_GRADIENT && pullback->upstream[i] != NO_VALUE;
    // `NAME_grad` of a loss returns the loss too, which has the usual rule.
    if (!is_second) return emit_adjoint(graph, pullback);
    if (!op->rule) return refuse_second_derivative(pullback);
    return op->rule->is_linear ? through_transpose(graph, pullback)
                               : through_rule_of_backward(graph, pullback);
}

static void assign_to_backward(Operator *op) {
    for (OperatorPort *each = op->inputs.items; each < op->inputs.items + op->inputs.count; each++)
        if (each->role == ROLE_UPSTREAM) each->port.derivative = DERIVATIVE_COMPUTED;
    if (op->rule && op->rule->is_linear) op->inputs.items[0].port.derivative = DERIVATIVE_CONSTANT;
    if (op->row->backward)
        op->differentiate = through_backward;
    else
        op->lower = lower_grad;
}

void gradient_rules_assign(Operator *op) {
    if (op->is_backward)
        assign_to_backward(op);
    else if (op->is_view)
        op->differentiate = through_view_or_copy;
    else if (op->adjoint)
        op->differentiate = emit_adjoint;
    else if (op->rule)
        op->differentiate = through_rule;
    else if (op->lower)
        op->differentiate = through_parts;
    if (op->row->is_loss && !op->is_backward) op->differentiate_in_place = emit_adjoint;
}

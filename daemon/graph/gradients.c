#include "daemon/graph/gradients.h"

#include "daemon/graph/operator.h"
#include "daemon/graph/primitives.h"

#include <stdlib.h>

typedef struct {
    bool is_trained;  // a trained input, or a float that is computed from one
    ValueId gradient; // the sum so far
} Flow;

typedef struct {
    Graph *graph;
    const Graph *source;
    const Objective *objective;
    Flow *flows; // by value of the source

    // Room for the ports of the widest node.
    ValueId *upstream;
    bool *wanted;
    ValueId *gradients;
} Pass;

// What a `_grad` node reads as an upstream gradient has no rule.
static Derivative derivative_by(const Node *node, size_t input) {
    const OperatorPort *port = port_at(&node->op->inputs, input);
    return port->role == ROLE_INPUT ? port->port.derivative : DERIVATIVE_REFUSED;
}

static bool carries_training(const Pass *pass, const Node *node, size_t input) {
    const ValueId id = node->inputs[input];
    return id != NO_VALUE && pass->flows[id].is_trained &&
           derivative_by(node, input) != DERIVATIVE_CONSTANT;
}

static void mark_trained(const Pass *pass) {
    const Graph *source = pass->source;
    for (size_t i = 0; i < source->value_count; i++)
        pass->flows[i] = (Flow){source->values[i].is_trained, NO_VALUE};
    for (const Node *node = source->nodes; node < source->nodes + source->node_count; node++) {
        bool is_trained = false;
        for (size_t i = 0; i < node->input_count; i++)
            is_trained |= carries_training(pass, node, i);
        for (size_t i = 0; is_trained && i < node->output_count; i++)
            if (datatype_is_float(graph_type(source, node->outputs[i])->datatype))
                pass->flows[node->outputs[i]].is_trained = true;
    }
}

static Status check_loss(const Pass *pass) {
    const Value *loss = &pass->source->values[pass->objective->loss];
    Symbols *symbols = pass->source->symbols;
    if (!type_is_present(&loss->type))
        return fail(STATUS_BAD_PROGRAM, "no step computes the loss \"%s\"", loss->name);
    if (!datatype_is_float(loss->type.datatype) ||
        !dims_unify(symbols, shape_product(symbols, &loss->type.shape), 1))
        return fail(STATUS_BAD_PROGRAM, "the loss \"%s\" is %s %s, and must be a scalar float",
                    loss->name, datatype_name(loss->type.datatype),
                    shape_text(&loss->type.shape).text);
    if (!pass->flows[pass->objective->loss].is_trained)
        return fail(STATUS_BAD_PROGRAM,
                    "the loss \"%s\" reaches none of the parameters of optimizer \"%s\"",
                    loss->name, pass->objective->optimizer);
    return STATUS_OK;
}

static Status find_wanted(const Pass *pass, const Node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        pass->wanted[i] = carries_training(pass, node, i);
        if (pass->wanted[i] &&
            (!node->op->differentiate || derivative_by(node, i) == DERIVATIVE_REFUSED))
            return op_refuse_gradient(port_at(&node->op->inputs, i)->port.name);
    }
    return STATUS_OK;
}

// Each is added as it comes, so that a value with many readers keeps few gradients alive.
static Status add_to_inputs(const Pass *pass, const Node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        if (!pass->wanted[i]) continue;
        ValueId *total = &pass->flows[node->inputs[i]].gradient;
        const ValueId terms[] = {pass->gradients[i], *total};
        TRY(emit_sum(pass->graph, node->origin, terms, *total == NO_VALUE ? 1 : 2, total));
    }
    return STATUS_OK;
}

static Status pull_back(const Pass *pass, const Node *node) {
    bool is_reached = false;
    for (size_t i = 0; i < node->output_count; i++) {
        const ValueId output = node->outputs[i];
        pass->upstream[i] = output == NO_VALUE ? NO_VALUE : pass->flows[output].gradient;
        is_reached |= pass->upstream[i] != NO_VALUE;
    }
    if (!is_reached) return STATUS_OK;
    TRY(find_wanted(pass, node));
    const Pullback pullback = {node, pass->upstream, pass->wanted, pass->gradients};
    TRY(node->op->differentiate(pass->graph, &pullback));
    return add_to_inputs(pass, node);
}

static Status differentiate_in_place(const Pass *pass, const Node *node) {
    TRY(find_wanted(pass, node));
    const Pullback pullback = {node, NULL, pass->wanted, pass->gradients};
    TRY(node->op->differentiate_in_place(pass->graph, &pullback));
    return add_to_inputs(pass, node);
}

// Copies the nodes, and starts the gradient at the loss.
static Status run_forward(const Pass *pass) {
    const Graph *source = pass->source;
    const ValueId loss = pass->objective->loss;
    bool has_started = false;
    for (const Node *node = source->nodes; node < source->nodes + source->node_count; node++) {
        const bool starts = node->outputs[0] == loss && node->op->differentiate_in_place;
        TRY(starts ? status_at(differentiate_in_place(pass, node), node->origin)
                   : graph_add_node(pass->graph, node));
        has_started |= starts;
    }
    if (has_started) return STATUS_OK;
    return emit_ones(pass->graph, pass->objective->origin, graph_type(source, loss),
                     &pass->flows[loss].gradient);
}

static Status run(const Pass *pass, ValueId *gradients) {
    const Graph *source = pass->source;
    if (!pass->flows || !pass->upstream || !pass->wanted || !pass->gradients)
        return fail_out_of_host_memory();
    mark_trained(pass);
    TRY(status_at(check_loss(pass), pass->objective->origin));
    TRY(run_forward(pass));
    for (size_t i = source->node_count; i-- > 0;)
        TRY(status_at(pull_back(pass, &source->nodes[i]), source->nodes[i].origin));
    for (size_t i = 0; i < source->input_count; i++)
        gradients[i] = pass->flows[source->inputs[i]].gradient;
    return STATUS_OK;
}

Status graph_differentiate(Graph *graph, const Graph *source, const Objective *objective,
                           ValueId *gradients) {
    TRY(graph_copy_values(graph, source));
    size_t widest = MAX_PORTS;
    for (const Node *node = source->nodes; node < source->nodes + source->node_count; node++)
        widest = max_size(widest, max_size(node->input_count, node->output_count));
    const Pass pass = {graph,
                       source,
                       objective,
                       calloc(source->value_count, sizeof(Flow)),
                       calloc(widest, sizeof(ValueId)),
                       calloc(widest, sizeof(bool)),
                       calloc(widest, sizeof(ValueId))};
    const Status status = run(&pass, gradients);
    free(pass.flows);
    free(pass.upstream);
    free(pass.wanted);
    free(pass.gradients);
    return status;
}

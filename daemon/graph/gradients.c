#include "daemon/graph/gradients.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/primitives.h"

#include <stdlib.h>

typedef struct {
    bool is_trained;  // a variable, or a float that is computed from one
    ValueId gradient; // the sum so far
    // Each is one more than a value's id, or 0.
    ValueId tested;    // x, if this is isnan(x)
    ValueId nan_flags; // isnan() of this, if a `where` replaces its NaNs by that
} Flow;

typedef struct {
    Graph *graph;
    // Those nodes are gone through. It may be the graph itself, whose arrays move as it grows.
    const Graph *source;
    Mark start;
    Mark end;
    Flow *flows; // by value, from the start

    // Room for the ports of the widest node.
    ValueId *upstream;
    bool *wanted;
    ValueId *gradients;
} Pass;

// Close it whatever the result.
static Status pass_open(Pass *pass, Graph *graph, const Graph *source, Mark start) {
    size_t widest = MAX_PORTS;
    for (size_t i = start.nodes; i < source->node_count; i++)
        widest =
            max_size(widest, max_size(source->nodes[i].input_count, source->nodes[i].output_count));
    const size_t value_count = source->value_count - start.values;
    *pass = (Pass){graph,
                   source,
                   start,
                   graph_mark(source),
                   calloc(value_count + 1, sizeof(Flow)),
                   calloc(widest, sizeof(ValueId)),
                   calloc(widest, sizeof(bool)),
                   calloc(widest, sizeof(ValueId))};
    if (!pass->flows || !pass->upstream || !pass->wanted || !pass->gradients)
        return fail_out_of_host_memory();
    for (size_t i = 0; i < value_count; i++) pass->flows[i].gradient = NO_VALUE;
    return STATUS_OK;
}

static void pass_close(Pass *pass) {
    free(pass->flows);
    free(pass->upstream);
    free(pass->wanted);
    free(pass->gradients);
}

static Flow *flow_of(const Pass *pass, ValueId id) {
    return &pass->flows[id - pass->start.values];
}

static Derivative derivative_by(const Node *node, size_t input) {
    return port_at(&node->op->inputs, input)->port.derivative;
}

static bool carries_training(const Pass *pass, const Node *node, size_t input) {
    const ValueId id = node->inputs[input];
    return id != NO_VALUE && id >= pass->start.values && flow_of(pass, id)->is_trained &&
           derivative_by(node, input) != DERIVATIVE_CONSTANT;
}

static void note_replaced_nans(const Pass *pass, const Node *node) {
    enum { CONDITION, IF_TRUE, IF_FALSE };
    if (node->input_count == 0 || node->inputs[0] < pass->start.values) return;
    if (node_is(node, "isnan")) flow_of(pass, node->outputs[0])->tested = node->inputs[0] + 1;
    if (!node_is(node, "where")) return;
    const ValueId tested = flow_of(pass, node->inputs[CONDITION])->tested;
    if (tested > 0 && tested - 1 == node->inputs[IF_FALSE])
        flow_of(pass, tested - 1)->nan_flags = node->inputs[CONDITION] + 1;
}

// Once the variables are marked.
static void spread_training(const Pass *pass) {
    const Graph *source = pass->source;
    for (size_t position = pass->start.nodes; position < pass->end.nodes; position++) {
        const Node *node = &source->nodes[position];
        note_replaced_nans(pass, node);
        bool is_trained = false;
        for (size_t i = 0; i < node->input_count; i++)
            is_trained |= carries_training(pass, node, i);
        for (size_t i = 0; is_trained && i < node->output_count; i++)
            if (datatype_is_float(graph_type(source, node->outputs[i])->datatype))
                flow_of(pass, node->outputs[i])->is_trained = true;
    }
}

bool *graph_find_trained(const Graph *graph) {
    Pass pass;
    const Status status = pass_open(&pass, NULL, graph, (Mark){0});
    bool *is_trained = status == STATUS_OK ? calloc(graph->value_count + 1, sizeof(bool)) : NULL;
    for (ValueId id = 0; is_trained && id < graph->value_count; id++)
        flow_of(&pass, id)->is_trained = graph->values[id].is_trained;
    if (is_trained) spread_training(&pass);
    for (ValueId id = 0; is_trained && id < graph->value_count; id++)
        is_trained[id] = flow_of(&pass, id)->is_trained;
    pass_close(&pass);
    return is_trained;
}

static Status find_wanted(const Pass *pass, const Node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        pass->wanted[i] = carries_training(pass, node, i);
        pass->gradients[i] = NO_VALUE;
        if (pass->wanted[i] &&
            (!node->op->differentiate || derivative_by(node, i) == DERIVATIVE_REFUSED))
            return op_refuse_gradient(port_at(&node->op->inputs, i)->port.name);
    }
    return STATUS_OK;
}

// Each is added as it comes, so that a value with many readers keeps few gradients alive.
static Status add_gradient(const Pass *pass, const char *origin, ValueId id, ValueId term) {
    if (term == NO_VALUE || !flow_of(pass, id)->is_trained) return STATUS_OK;
    ValueId *total = &flow_of(pass, id)->gradient;
    Builder builder = {pass->graph, origin};
    *total = *total == NO_VALUE ? term : binary(&builder, "add", term, *total);
    return builder.status;
}

static Status add_to_inputs(const Pass *pass, const Node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (pass->wanted[i])
            TRY(add_gradient(pass, node->origin, node->inputs[i], pass->gradients[i]));
    return STATUS_OK;
}

// PyTorch exports attention with where(isnan(y), 0, y), for queries that see no key, as under left
// padding. Their upstream gradient is zero, which NaN would spoil, so zeros stand in for the rows.
static Status differentiate_masked_softmax(const Pass *pass, Pullback pullback, ValueId is_nan) {
    Node finite = *pullback.node;
    Builder b = {pass->graph, finite.origin};
    const ValueId zero = constant(&b, 0, datatype_of(&b, finite.inputs[0]));
    const ValueId x = where(&b, is_nan, zero, finite.inputs[0]);
    const ValueId y = where(&b, is_nan, zero, finite.outputs[0]);
    TRY(b.status);
    finite.inputs = &x;
    finite.outputs = &y;
    pullback.node = &finite;
    return finite.op->differentiate(pass->graph, &pullback);
}

static Status pull_back(const Pass *pass, const Node *node) {
    bool is_reached = false;
    for (size_t i = 0; i < node->output_count; i++) {
        const ValueId output = node->outputs[i];
        pass->upstream[i] = output == NO_VALUE ? NO_VALUE : flow_of(pass, output)->gradient;
        is_reached |= pass->upstream[i] != NO_VALUE;
    }
    if (!is_reached) return STATUS_OK;
    TRY(find_wanted(pass, node));
    bool is_wanted = false;
    for (size_t i = 0; i < node->input_count; i++) is_wanted |= pass->wanted[i];
    if (!is_wanted) return STATUS_OK;
    const Pullback pullback = {node, pass->upstream, pass->wanted, pass->gradients};
    const ValueId nan_flags =
        node_is(node, "softmax") ? flow_of(pass, node->outputs[0])->nan_flags : 0;
    TRY(nan_flags ? differentiate_masked_softmax(pass, pullback, nan_flags - 1)
                  : node->op->differentiate(pass->graph, &pullback));
    return add_to_inputs(pass, node);
}

// An error names the node's step, unless that is `asker`, which the caller names.
static Status run_backward(const Pass *pass, const char *asker) {
    for (size_t i = pass->end.nodes; i-- > pass->start.nodes;) {
        const Node node = pass->source->nodes[i];
        TRY(status_at(pull_back(pass, &node), node.origin == asker ? NULL : node.origin));
    }
    return STATUS_OK;
}

static Status run_sweep(const Pass *pass, const Sweep *sweep) {
    for (size_t i = 0; i < sweep->variable_count; i++)
        if (sweep->variables[i] != NO_VALUE) flow_of(pass, sweep->variables[i])->is_trained = true;
    spread_training(pass);
    for (size_t i = 0; i < sweep->result_count; i++)
        if (sweep->results[i] != NO_VALUE)
            TRY(add_gradient(pass, sweep->origin, sweep->results[i], sweep->upstream[i]));
    TRY(run_backward(pass, sweep->origin));
    for (size_t i = 0; i < sweep->variable_count; i++)
        if (sweep->variables[i] != NO_VALUE)
            sweep->gradients[i] = flow_of(pass, sweep->variables[i])->gradient;
    return STATUS_OK;
}

Status graph_sweep(Graph *graph, const Sweep *sweep) {
    Pass pass;
    Status status = pass_open(&pass, graph, graph, sweep->start);
    if (status == STATUS_OK) status = run_sweep(&pass, sweep);
    pass_close(&pass);
    return status;
}

Status check_is_loss(const Graph *graph, ValueId id) {
    const Value *loss = &graph->values[id];
    if (!type_is_present(&loss->type))
        return fail(STATUS_BAD_PROGRAM, "no step computes the loss \"%s\"", loss->name);
    if (!datatype_is_float(loss->type.datatype) ||
        !dims_unify(graph->symbols, shape_product(graph->symbols, &loss->type.shape), 1))
        return fail(STATUS_BAD_PROGRAM, "the loss \"%s\" is %s %s, and must be a scalar float",
                    loss->name, datatype_name(loss->type.datatype),
                    shape_text(&loss->type.shape).text);
    return STATUS_OK;
}

static Status fail_unreached(const Graph *graph, const Objective *objective) {
    return status_at(fail(STATUS_BAD_PROGRAM,
                          "the loss \"%s\" reaches none of the parameters of optimizer \"%s\"",
                          graph->values[objective->loss].name, objective->optimizer),
                     objective->origin);
}

static Status differentiate_in_place(const Pass *pass, const Node *node) {
    TRY(find_wanted(pass, node));
    const Pullback pullback = {node, NULL, pass->wanted, pass->gradients};
    TRY(node->op->differentiate_in_place(pass->graph, &pullback));
    return add_to_inputs(pass, node);
}

static Status start_at_loss(const Pass *pass, const Objective *objective) {
    return emit_ones(pass->graph, objective->origin, graph_type(pass->source, objective->loss),
                     &flow_of(pass, objective->loss)->gradient);
}

// Copies the nodes, and starts the gradient at the loss.
static Status run_forward(const Pass *pass, const Objective *objective) {
    const Graph *source = pass->source;
    bool has_started = false;
    for (const Node *node = source->nodes; node < source->nodes + source->node_count; node++) {
        const bool starts = node->outputs[0] == objective->loss && node->op->differentiate_in_place;
        TRY(starts ? status_at(differentiate_in_place(pass, node), node->origin)
                   : graph_add_node(pass->graph, node));
        has_started |= starts;
    }
    return has_started ? STATUS_OK : start_at_loss(pass, objective);
}

static bool is_trained_by(const Value *value, const Objective *objectives, ValueId loss) {
    return value->is_trained && objectives[value->objective].loss == loss;
}

// One sweep serves all the objectives that have this one's loss.
static Status run(const Pass *pass, const Objective *objectives, size_t index, ValueId *gradients) {
    const Graph *source = pass->source;
    const Objective *objective = &objectives[index];
    const ValueId loss = objective->loss;
    for (size_t i = 0; i < index; i++)
        if (objectives[i].loss == loss) return STATUS_OK;
    for (ValueId id = 0; id < source->value_count; id++)
        *flow_of(pass, id) = (Flow){is_trained_by(&source->values[id], objectives, loss), NO_VALUE};
    spread_training(pass);
    TRY(status_at(check_is_loss(source, loss), objective->origin));
    if (!flow_of(pass, loss)->is_trained) return fail_unreached(source, objective);
    TRY(index == 0 ? run_forward(pass, objective) : start_at_loss(pass, objective));
    TRY(run_backward(pass, objective->origin));
    for (size_t i = 0; i < source->input_count; i++)
        if (flow_of(pass, source->inputs[i])->is_trained)
            gradients[i] = flow_of(pass, source->inputs[i])->gradient;
    return STATUS_OK;
}

static bool has_gradient(const Graph *source, const ValueId *gradients, size_t objective) {
    for (size_t i = 0; i < source->input_count; i++)
        if (gradients[i] != NO_VALUE && source->values[source->inputs[i]].objective == objective)
            return true;
    return false;
}

Status graph_differentiate(Graph *graph, const Graph *source, const Objective *objectives,
                           size_t objective_count, ValueId *gradients) {
    TRY(graph_copy_values(graph, source));
    for (size_t i = 0; i < source->input_count; i++) gradients[i] = NO_VALUE;
    Pass pass;
    Status status = pass_open(&pass, graph, source, (Mark){0});
    for (size_t i = 0; status == STATUS_OK && i < objective_count; i++) {
        status = run(&pass, objectives, i, gradients);
        if (status == STATUS_OK && !has_gradient(source, gradients, i))
            status = fail_unreached(source, &objectives[i]);
    }
    pass_close(&pass);
    return status;
}

#include "daemon/graph/specialize.h"

#include "daemon/graph/operator.h"

#include <stdlib.h>

typedef struct {
    Graph *graph;
    const Graph *source;
    const Specialization *given;
    bool *is_used;  // by value
    ValueId *ports; // room for the inputs and outputs of the widest node
} Pass;

// What a node's inputs have stated, from which those with no datatype take theirs.
typedef struct {
    Datatype floats; // of the first typed float, else of the first integers in arithmetic, or FP32
    ValueType first;
} Stated;

Status input_settle(const InputSpec *input, Datatype datatype, ValueType *type) {
    *type = input->type;
    if (!type_is_present(type))
        type->datatype = input->numbers == NUMBERS_BOOLEAN ? DATATYPE_BOOL : datatype;
    if (!input->is_unshaped) return STATUS_OK;
    return status_about(shape_from_bytes(input->bytes, type->datatype, &type->shape), "input",
                        input->name);
}

static Stated stated_by(const Graph *graph, const Node *node) {
    Stated stated = {DATATYPE_FP32};
    bool has_floats = false;
    for (size_t i = node->input_count; i-- > 0;) {
        const PortKind kind = port_at(&node->op->inputs, i)->port.kind;
        stated.first = *graph_type(graph, node->inputs[i]);
        const Datatype datatype = stated.first.datatype;
        const bool is_float = kind != PORT_FLAGS && datatype_is_float(datatype);
        const bool keeps_integers = kind == PORT_ARITHMETIC || kind == PORT_OPERAND;
        if (is_float || (!has_floats && keeps_integers && datatype_is_integer(datatype)))
            stated.floats = datatype;
        has_floats |= is_float;
    }
    return stated;
}

// An upstream gradient has its output's type, which a cast makes another than its input's.
static Datatype upstream_datatype(const Node *node, Datatype floats) {
    for (size_t i = 0; i < node->attribute_count; i++)
        if (node->attributes[i].kind == PARAMETER_DATATYPE) return node->attributes[i].datatype;
    return floats;
}

static Datatype datatype_for(PortKind kind, const InputSpec *input, const Stated *stated) {
    if (kind == PORT_INDEX) return DATATYPE_INT64;
    if (kind == PORT_TARGET && input->type.shape.rank != stated->first.shape.rank)
        return DATATYPE_INT64;
    if (kind == PORT_BOUNDARIES && datatype_is_float(stated->first.datatype))
        return stated->first.datatype;
    if (datatype_is_integer(stated->floats) &&
        (input->numbers == NUMBERS_FRACTION || kind == PORT_FLAGS))
        return DATATYPE_FP32;
    if (input->numbers == NUMBERS_NONE || (kind != PORT_NUMBER && kind != PORT_BOUNDARIES))
        return stated->floats;
    return input->numbers == NUMBERS_WHOLE ? DATATYPE_INT64 : DATATYPE_FP64;
}

static bool lacks_datatype(const Pass *pass, ValueId id) {
    const Value *value = id == NO_VALUE ? NULL : &pass->graph->values[id];
    if (!value || type_is_present(&value->type) || value->kind == VALUE_COMPUTED) return false;
    return value->kind == VALUE_LITERAL || !pass->given->inputs[value->index].is_absent;
}

static Status settle(const Pass *pass, ValueId id, PortKind kind, const Stated *stated) {
    Value *value = &pass->graph->values[id];
    const InputSpec input =
        value->kind == VALUE_INPUT
            ? pass->given->inputs[value->index]
            : (InputSpec){value->name, value->type, pass->graph->literals[value->index].kind};
    return input_settle(&input, datatype_for(kind, &input, stated), &value->type);
}

static Status settle_inputs(const Pass *pass, const Node *node) {
    Stated stated = stated_by(pass->graph, node);
    for (size_t i = 0; i < node->input_count; i++) {
        const OperatorPort *port = port_at(&node->op->inputs, i);
        if (port->role == ROLE_UPSTREAM) stated.floats = upstream_datatype(node, stated.floats);
        if (lacks_datatype(pass, node->inputs[i]))
            TRY(settle(pass, node->inputs[i], port->port.kind, &stated));
    }
    return STATUS_OK;
}

// A tensor that is reached by two names is one value, so that its gradients add up.
static ValueId canonical(const Pass *pass, ValueId id) {
    const Graph *graph = pass->graph;
    if (id == NO_VALUE || graph->values[id].kind != VALUE_INPUT) return id;
    return graph->inputs[pass->given->inputs[graph->values[id].index].same_as];
}

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): `ports` has room for the widest node
static Status add_node(const Pass *pass, Node node) {
    ValueId *inputs = pass->ports;
    ValueId *outputs = inputs + node.input_count;
    for (size_t i = 0; i < node.input_count; i++) inputs[i] = canonical(pass, node.inputs[i]);
    for (size_t i = 0; i < node.output_count; i++) {
        const bool is_optional = port_at(&node.op->outputs, i)->role == ROLE_GRADIENT;
        outputs[i] = is_optional && !pass->is_used[node.outputs[i]] ? NO_VALUE : node.outputs[i];
    }
    node.inputs = inputs;
    node.outputs = outputs;
    TRY(settle_inputs(pass, &node));
    return graph_emit(pass->graph, &node);
}
// NOLINTEND(clang-analyzer-security.ArrayBound)

static void mark_used(const Pass *pass) {
    const Graph *source = pass->source;
    for (size_t i = 0; i < pass->given->kept_count; i++) pass->is_used[pass->given->kept[i]] = true;
    for (const Node *node = source->nodes; node < source->nodes + source->node_count; node++)
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] != NO_VALUE) pass->is_used[node->inputs[i]] = true;
}

static Status describe_input(const Pass *pass, size_t index) {
    const InputSpec *input = &pass->given->inputs[index];
    ValueId id = NO_VALUE;
    if (index == pass->graph->input_count) TRY(graph_add_input(pass->graph, "", NULL, &id));
    Value *value = &pass->graph->values[pass->graph->inputs[index]];
    value->is_trained = input->is_trained;
    value->objective = input->objective;
    value->is_frozen = input->is_frozen;
    value->type = input->type;
    if (!type_is_present(&input->type)) return STATUS_OK;
    return input_settle(input, input->type.datatype, &value->type);
}

static Status run(const Pass *pass) {
    const Graph *source = pass->source;
    if (!pass->is_used || !pass->ports) return fail_out_of_host_memory();
    mark_used(pass);
    for (size_t i = 0; i < pass->given->input_count; i++) TRY(describe_input(pass, i));
    for (const Node *node = source->nodes; node < source->nodes + source->node_count; node++)
        TRY(status_at(add_node(pass, *node), node->origin));
    for (size_t i = 0; i < pass->graph->input_count; i++)
        if (lacks_datatype(pass, pass->graph->inputs[i]))
            TRY(settle(pass, pass->graph->inputs[i], PORT_ANY, &(Stated){DATATYPE_FP32}));
    return STATUS_OK;
}

Status graph_specialize(Graph *graph, const Graph *source, const Specialization *specialization) {
    TRY(graph_copy_values(graph, source));
    graph->symbols = specialization->symbols;
    size_t widest = 1;
    for (const Node *node = source->nodes; node < source->nodes + source->node_count; node++)
        widest = max_size(widest, node->input_count + node->output_count);
    const Pass pass = {graph, source, specialization,
                       calloc(source->value_count + specialization->input_count + 1, sizeof(bool)),
                       calloc(widest, sizeof(ValueId))};
    const Status status = run(&pass);
    free(pass.is_used);
    free(pass.ports);
    return status;
}

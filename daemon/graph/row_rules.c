#include "daemon/graph/row_rules.h"

static Tensor *tensor_at(Call *call, const OperatorPort *port) {
    Tensor *const lists[] = {[ROLE_INPUT] = call->inputs,
                             [ROLE_UPSTREAM] = call->upstream,
                             [ROLE_OUTPUT] = call->outputs,
                             [ROLE_GRADIENT] = call->gradients};
    return &lists[port->role][port->index];
}

static void set_parameter(Call *call, const Attribute *attribute) {
    double *value = &call->parameters[attribute->parameter];
    switch (attribute->kind) {
    case PARAMETER_PAIR:
    case PARAMETER_REAL: *value = attribute->real; break;
    case PARAMETER_INTEGER: *value = (double)attribute->integer; break;
    case PARAMETER_FLAG: *value = attribute->flag; break;
    case PARAMETER_CHOICE: *value = attribute->choice; break;
    case PARAMETER_DATATYPE: *value = attribute->datatype; break;
    case PARAMETER_SHAPE:
        *value = 0;
        call->pattern = attribute->shape;
        break;
    case PARAMETER_DIMENSIONS:
        *value = 0;
        call->dimensions = attribute->dimensions;
        break;
    }
}

// A call with no tensors yet.
static void begin_call(Call *call, const Node *node, const Backend *backend) {
    const Operator *op = node->op;
    *call = op_call(op->row, backend);
    call->backward = op->is_backward;
    for (size_t i = 0; i < node->attribute_count; i++) set_parameter(call, &node->attributes[i]);
    for (size_t i = 0; i < node->output_count; i++) {
        const OperatorPort *port = &op->outputs.items[i];
        if (port->role == ROLE_GRADIENT && node->outputs[i] != NO_VALUE)
            call->wanted |= 1U << port->index;
    }
}

void row_describe(Call *call, const Graph *graph, const Node *node, const Backend *backend) {
    begin_call(call, node, backend);
    call->symbols = graph->symbols;
    for (size_t i = 0; i < min_size(node->input_count, node->op->inputs.count); i++)
        *tensor_at(call, &node->op->inputs.items[i]) = graph_tensor(graph, node->inputs[i]);
}

Status row_call(Call *call, const Graph *graph, const Node *node, const Backend *backend) {
    row_describe(call, graph, node, backend);
    return op_infer(call);
}

Status row_infer(Graph *graph, const Node *node) {
    Call call;
    TRY(row_call(&call, graph, node, NULL));
    for (size_t i = 0; i < node->output_count; i++) {
        const Tensor *output = tensor_at(&call, &node->op->outputs.items[i]);
        if (node->outputs[i] != NO_VALUE)
            graph->values[node->outputs[i]].type = (ValueType){output->datatype, output->shape};
    }
    return STATUS_OK;
}

bool row_is_view(const Graph *graph, const Node *node) {
    return graph_type(graph, node->inputs[0])->datatype ==
           graph_type(graph, node->outputs[0])->datatype;
}

Status row_prepare(const Graph *graph, const Node *node, const Backend *backend, size_t *bytes) {
    Call call;
    TRY(row_call(&call, graph, node, backend));
    TRY(op_prepare(&call));
    *bytes = call.scratch_bytes;
    return STATUS_OK;
}

void row_launch(const Launch *launch, const Node *node) {
    const Operator *op = node->op;
    Call call;
    begin_call(&call, node, launch->lane->backend);
    call.scratch = launch->scratch;
    for (size_t i = 0; i < node->input_count; i++)
        *tensor_at(&call, &op->inputs.items[i]) = launch_tensor(launch, node->inputs[i]);
    for (size_t i = 0; i < node->output_count; i++)
        *tensor_at(&call, &op->outputs.items[i]) = launch_tensor(launch, node->outputs[i]);
    // A backward function may ask what the outputs were like.
    for (int i = 0; op->is_backward && !op->row->is_loss && op->row->outputs[i].name; i++)
        call.outputs[i] = tensor_like(&call.upstream[i]);
    op_launch(launch->lane, &call);
}

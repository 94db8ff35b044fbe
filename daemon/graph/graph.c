#include "daemon/graph/graph.h"

#include "daemon/graph/constants.h"
#include "daemon/graph/operator.h"
#include "daemon/graph/promotion.h"
#include "protocol/array.h"

#include <string.h>

static Status add_value(Graph *graph, Value value, ValueId *id) {
    if (graph->value_count == MAX_VALUES)
        return fail(STATUS_TOO_LARGE, "a graph has at most %d values", MAX_VALUES);
    TRY(ARRAY_APPEND(graph->values, graph->value_count, value));
    *id = (ValueId)graph->value_count - 1;
    return STATUS_OK;
}

Status graph_add_input(Graph *graph, const char *name, const char *origin, ValueId *id) {
    TRY(add_value(graph, (Value){name, origin, VALUE_INPUT, (uint32_t)graph->input_count}, id));
    return ARRAY_APPEND(graph->inputs, graph->input_count, *id);
}

Status graph_add_literal(Graph *graph, const char *name, const char *origin, const ValueType *type,
                         const Numbers *numbers, ValueId *id) {
    const Value value = {name, origin, VALUE_LITERAL, (uint32_t)graph->literal_count, *type};
    TRY(add_value(graph, value, id));
    return ARRAY_APPEND(graph->literals, graph->literal_count, *numbers);
}

Status graph_add_value(Graph *graph, const char *name, ValueId *id) {
    return add_value(graph, (Value){name, NULL, VALUE_COMPUTED}, id);
}

Status graph_add_typed_value(Graph *graph, const char *name, ValueType type, ValueId *id) {
    TRY(graph_add_value(graph, name, id));
    graph->values[*id].type = type;
    return STATUS_OK;
}

Status graph_add_node(Graph *graph, const Node *node) {
    if (graph->node_count == MAX_NODES)
        return fail(STATUS_TOO_LARGE, "a graph has at most %d nodes", MAX_NODES);
    Node copy = *node;
    Pool *pool = &graph->pool;
    copy.inputs = pool_copy(pool, node->inputs, node->input_count * sizeof(ValueId));
    copy.outputs = pool_copy(pool, node->outputs, node->output_count * sizeof(ValueId));
    copy.attributes = pool_copy(pool, node->attributes, node->attribute_count * sizeof(Attribute));
    if (node->origins)
        copy.origins = (const char *const *)pool_copy(pool, (const void *)node->origins,
                                                      node->origin_count * sizeof *node->origins);
    if (!copy.inputs || !copy.outputs || !copy.attributes || !copy.origins != !node->origins)
        return fail_out_of_host_memory();
    return ARRAY_APPEND(graph->nodes, graph->node_count, copy);
}

Status graph_emit(Graph *graph, const Node *node) {
    if (scales_fp16_by_integers(graph, node)) return emit_in_fp32(graph, node);
    Node promoted = *node;
    TRY(promote_inputs(graph, &promoted));
    TRY(node->op->infer(graph, &promoted));
    return node->op->lower ? node->op->lower(graph, &promoted) : graph_add_node(graph, &promoted);
}

void attribute_set(Attribute *attribute, int parameter, ParameterKind kind, double value) {
    memset(attribute, 0, sizeof *attribute);
    attribute->parameter = parameter;
    attribute->kind = kind;
    switch (kind) {
    case PARAMETER_PAIR:
    case PARAMETER_REAL: attribute->real = value; break;
    case PARAMETER_INTEGER: attribute->integer = (int64_t)value; break;
    case PARAMETER_FLAG: attribute->flag = value != 0; break;
    case PARAMETER_CHOICE: attribute->choice = (int)value; break;
    case PARAMETER_DATATYPE: attribute->datatype = (Datatype)value; break;
    case PARAMETER_SHAPE:
    case PARAMETER_DIMENSIONS: break;
    }
}

Status graph_copy_values(Graph *graph, const Graph *source) {
    *graph =
        (Graph){.values = array_copy(source->values, source->value_count, sizeof(Value)),
                .value_count = source->value_count,
                .inputs = array_copy(source->inputs, source->input_count, sizeof(ValueId)),
                .input_count = source->input_count,
                .literals = array_copy(source->literals, source->literal_count, sizeof(Numbers)),
                .literal_count = source->literal_count,
                .symbols = source->symbols};
    return graph->values && graph->inputs && graph->literals ? graph_adopt_data(graph)
                                                             : fail_out_of_host_memory();
}

size_t graph_most_inputs(const Graph *graph) {
    size_t most = 1;
    for (size_t i = 0; i < graph->node_count; i++)
        most = max_size(most, graph->nodes[i].input_count);
    return most;
}

size_t graph_bytes(const Graph *graph) {
    return array_capacity(graph->value_count) * sizeof(Value) +
           array_capacity(graph->node_count) * sizeof(Node) +
           array_capacity(graph->input_count) * sizeof(ValueId) +
           array_capacity(graph->literal_count) * sizeof(Numbers) + graph->pool.bytes;
}

void graph_free(Graph *graph) {
    free(graph->values);
    free(graph->nodes);
    free(graph->inputs);
    free(graph->literals);
    pool_free(&graph->pool);
    *graph = (Graph){0};
}

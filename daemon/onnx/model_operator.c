#include "daemon/onnx/model_operator.h"

#include "daemon/graph/primitives.h"
#include "daemon/onnx/translate.h"
#include "protocol/name.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

static const Blueprint *blueprint_of(const Node *node) {
    return (const Blueprint *)((const char *)node->op - offsetof(Blueprint, op));
}

static Status check_input(Graph *graph, ValueId id, const char *kind, const char *name,
                          const ValueType *expected) {
    const ValueType *type = graph_type(graph, id);
    if (!type_is_present(type))
        return fail(STATUS_MISSING_INPUT, "%s \"%.255s\" is missing", kind, name);
    if (type->datatype != expected->datatype)
        return fail(STATUS_BAD_DATATYPE, "%s \"%.255s\" is %s, and the model takes %s", kind, name,
                    datatype_name(type->datatype), datatype_name(expected->datatype));
    bool fits = type->shape.rank == expected->shape.rank;
    for (int i = 0; fits && i < type->shape.rank; i++)
        fits = expected->shape.dims[i] == FREE_DIMENSION ||
               dims_unify(graph->symbols, type->shape.dims[i], expected->shape.dims[i]);
    if (fits) return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH, "%s \"%.255s\" has shape %s, and the model takes %s", kind,
                name, shape_text(&type->shape).text, shape_text(&expected->shape).text);
}

// The outputs get their types in lower(), since that takes a translation.
static Status infer(Graph *graph, const Node *node) {
    const Network *network = &blueprint_of(node)->network;
    if (node->input_count != network->input_count + network->tensor_count ||
        node->output_count > network->output_count)
        return fail(STATUS_INTERNAL, "the node does not have its model's ports");
    const ValueId *id = node->inputs;
    for (size_t i = 0; i < network->input_count; i++)
        TRY(check_input(graph, *id++, "input", network->inputs[i].name, &network->inputs[i].type));
    for (size_t i = 0; i < network->tensor_count; i++)
        TRY(check_input(graph, *id++, "weight", network->tensors[i].name,
                        &network->tensors[i].type));
    return STATUS_OK;
}

static void declare_output(Graph *graph, const Node *node, size_t output) {
    const Blueprint *blueprint = blueprint_of(node);
    ValueType type = blueprint->network.outputs[output].type;
    for (int i = 0; i < type.shape.rank; i++) {
        if (type.shape.dims[i] != FREE_DIMENSION) continue;
        const InputDim source = blueprint->output_dims[output].dims[i];
        type.shape.dims[i] =
            source.input == SIZE_MAX
                ? dim_new_symbol(graph->symbols)
                : graph_type(graph, node->inputs[source.input])->shape.dims[source.axis];
    }
    graph->values[node->outputs[output]].type = type;
}

// False if some length is still a symbol.
static bool resolve_types(Graph *graph, const Node *node, ValueType *types) {
    for (size_t i = 0; i < node->input_count; i++) {
        types[i] = *graph_type(graph, node->inputs[i]);
        Shape *shape = &types[i].shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            shape->dims[axis] = dim_resolve(graph->symbols, shape->dims[axis]);
            if (!dim_is_known(shape->dims[axis])) return false;
        }
    }
    return true;
}

static Status keep_whole(Graph *graph, const Node *node) {
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] != NO_VALUE) declare_output(graph, node, i);
    return graph_add_node(graph, node);
}

// Whichever node meets the mismatch, the cause is nearly always in the inputs' shapes.
static void mention_shapes(const Network *network, const ValueType *types) {
    NameList shapes = {0};
    for (size_t i = 0; i < network->input_count; i++) {
        char each[sizeof(ShapeText) + 80];
        snprintf(each, sizeof each, "\"%.64s\" %s", network->inputs[i].name,
                 shape_text(&types[i].shape).text);
        name_list_add(&shapes, each);
    }
    if (shapes.text[0]) status_prefix_message("given %.200s: ", shapes.text);
}

static Status lower(Graph *graph, const Node *node) {
    ValueType *types = calloc(node->input_count + 1, sizeof *types);
    if (!types) return fail_out_of_host_memory();
    const Status status = resolve_types(graph, node, types)
                              ? translate(blueprint_of(node), graph, node, types)
                              : keep_whole(graph, node);
    if (status == STATUS_SHAPE_MISMATCH) mention_shapes(&blueprint_of(node)->network, types);
    free(types);
    return status;
}

// Only a graph with symbols still has the node. That never runs, so the types are all that matter.
static Status differentiate(Graph *graph, const Pullback *pullback) {
    const Node *node = pullback->node;
    for (size_t i = 0; i < node->input_count; i++)
        if (pullback->wanted[i])
            TRY(emit_ones(graph, node->origin, graph_type(graph, node->inputs[i]),
                          &pullback->gradients[i]));
    return STATUS_OK;
}

static const Parameter no_parameters[] = {NO_PARAMETERS};

const Operator model_operator = {"model",
                                 {{{{"x", PORT_ANY, .derivative = DERIVATIVE_COMPUTED}}}, 1},
                                 {{{{"y", PORT_ANY}, ROLE_OUTPUT}}, 1},
                                 no_parameters,
                                 .infer = infer,
                                 .lower = lower,
                                 .differentiate = differentiate};

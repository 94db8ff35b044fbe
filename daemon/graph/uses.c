#include "daemon/graph/uses.h"

#include "daemon/graph/constants.h"

#include <math.h>
#include <stdlib.h>

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): every value has an item
Status uses_create(Uses *uses, const Graph *graph, Kept kept) {
    *uses = (Uses){graph, calloc(graph->value_count + 1, sizeof(Use))};
    if (!uses->items) return fail_out_of_host_memory();
    for (size_t i = 0; i < kept.count; i++) uses->items[kept.items[i]].reader_count++;
    for (uint32_t position = 1; position <= graph->node_count; position++) {
        const Node *node = &graph->nodes[position - 1];
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i] != NO_VALUE) uses->items[node->outputs[i]].writer = position;
        for (size_t i = 0; i < node->input_count; i++) {
            if (node->inputs[i] == NO_VALUE) continue;
            Use *use = &uses->items[node->inputs[i]];
            if (use->reader == 0) use->reader = position;
            use->reader_count++;
        }
    }
    return STATUS_OK;
}
// NOLINTEND(clang-analyzer-security.ArrayBound)

void uses_free(Uses *uses) {
    free(uses->items);
    *uses = (Uses){0};
}

static const Node *node_at(const Uses *uses, uint32_t position, const char *op) {
    const Node *node = position > 0 ? &uses->graph->nodes[position - 1] : NULL;
    return node && (!op || node_is(node, op)) ? node : NULL;
}

const Node *writer_of(const Uses *uses, ValueId id, const char *op) {
    return id == NO_VALUE ? NULL : node_at(uses, uses->items[id].writer, op);
}

const Node *only_reader(const Uses *uses, ValueId id, const char *op) {
    if (id == NO_VALUE || reader_count(uses, id) != 1) return NULL;
    return node_at(uses, uses->items[id].reader, op);
}

bool node_converts_floats(const Graph *graph, const Node *node) {
    return node_is(node, "cast") &&
           datatype_is_float(graph_type(graph, node->inputs[0])->datatype) &&
           datatype_is_float(graph_type(graph, node->outputs[0])->datatype);
}

bool node_widens_halves(const Graph *graph, const Node *node) {
    return (node_is(node, "cast") || node_is(node, "cast_grad")) &&
           datatype_is_half(graph_type(graph, node->inputs[node->input_count - 1])->datatype) &&
           graph_type(graph, node->outputs[0])->datatype == DATATYPE_FP32;
}

bool node_is_plain_view(const Graph *graph, const Node *node) {
    return node_is_view(graph, node) && !node_is(node, "detach");
}

bool node_keeps_values(const Graph *graph, const Node *node) {
    return node_converts_floats(graph, node) ||
           (node_is_plain_view(graph, node) &&
            shape_equal(&graph_type(graph, node->inputs[0])->shape,
                        &graph_type(graph, node->outputs[0])->shape));
}

ValueId before_conversions(const Uses *uses, ValueId id) {
    enum { MOST_STEPS = 8 }; // which keeps a pass's time linear
    for (int step = 0; step < MOST_STEPS; step++) {
        const Node *writer = writer_of(uses, id, NULL);
        if (!writer || !node_keeps_values(uses->graph, writer)) break;
        id = writer->inputs[0];
    }
    return id;
}

ValueId scaled_input(const Graph *graph, const Node *node, double *factor) {
    ValueId input = NO_VALUE;
    *factor = 1;
    if (node_is(node, "scale")) {
        input = node->inputs[0];
        if (node->attribute_count > 0) *factor = node->attributes->real;
    } else if (node_is(node, "div") && literal_number(graph, node->inputs[1], factor)) {
        input = node->inputs[0];
        *factor = 1 / *factor;
    } else if (node_is(node, "mul")) {
        if (literal_number(graph, node->inputs[0], factor)) input = node->inputs[1];
        if (input == NO_VALUE && literal_number(graph, node->inputs[1], factor))
            input = node->inputs[0];
    }
    const ValueType *type = graph_type(graph, input);
    const bool is_plain = datatype_is_float(type->datatype) && isnormal((float)*factor) &&
                          shape_equal(&type->shape, &graph_type(graph, node->outputs[0])->shape);
    return is_plain ? input : NO_VALUE;
}

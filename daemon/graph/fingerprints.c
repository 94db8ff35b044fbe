#include "daemon/graph/fingerprints.h"

#include "daemon/graph/axis_rules.h"
#include "daemon/graph/row_rules.h"

#include <xxhash.h>

static uint64_t mix_bytes(uint64_t hash, const void *bytes, size_t count) {
    return XXH3_64bits_withSeed(bytes, count, hash);
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    return mix_bytes(hash, &word, sizeof word);
}

static uint64_t mix_shape(uint64_t hash, const Shape *shape) {
    return mix_bytes(hash, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
}

static Status mix_piece(void *hash, const void *bytes, size_t count) {
    *(uint64_t *)hash = mix_bytes(*(uint64_t *)hash, bytes, count);
    return STATUS_OK;
}

static Status label_source(const Graph *graph, const Value *value, uint64_t *label) {
    *label = mix(value->kind, value->type.datatype);
    if (value->kind == VALUE_INPUT) {
        *label = mix(*label, value->index);
        return STATUS_OK;
    }
    const Numbers *numbers = &graph->literals[value->index];
    return numbers->read(numbers, value->type.datatype, shape_count(&value->type.shape),
                         (Sink){mix_piece, label});
}

static uint64_t mix_attribute(uint64_t hash, const Attribute *attribute) {
    hash = mix(hash, (uint64_t)attribute->parameter);
    if (attribute->kind == PARAMETER_SHAPE) return mix_shape(hash, &attribute->shape);
    if (attribute->kind != PARAMETER_DIMENSIONS) return mix(hash, (uint64_t)attribute->integer);
    const Dimensions *listed = &attribute->dimensions;
    return mix_bytes(hash, listed->items, (size_t)listed->count * sizeof *listed->items);
}

static uint64_t label_node(const Graph *graph, const Node *node) {
    if (node_is_view(graph, node)) return 1;
    uint64_t label = mix_bytes(node->precision, node->op->name, strlen(node->op->name));
    if (node_is(node, "expand")) return label;
    if (node_is(node, "slice")) {
        const Cut cut = slice_cut(graph, node);
        return mix(mix(mix(label, (uint64_t)cut.axis), cut.start), cut.step);
    }
    const bool is_range = node_is(node, "arange");
    for (const Attribute *each = node->attributes; each < node->attributes + node->attribute_count;
         each++)
        if (!is_range || strcmp(node->op->parameters[each->parameter].name, "end") != 0)
            label = mix_attribute(label, each);
    return label;
}

Status graph_label(const Graph *graph, uint64_t *labels) {
    for (size_t i = 0; i < graph->input_count; i++)
        TRY(label_source(graph, &graph->values[graph->inputs[i]], &labels[graph->inputs[i]]));
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        for (const ValueId *id = node->inputs; id < node->inputs + node->input_count; id++)
            if (graph_has(graph, *id) && labels[*id] == 0)
                TRY(status_at(label_source(graph, &graph->values[*id], &labels[*id]),
                              node->origin));
        const uint64_t label = label_node(graph, node);
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i] != NO_VALUE)
                labels[node->outputs[i]] =
                    mix(mix(label, i), graph_type(graph, node->outputs[i])->datatype);
    }
    return STATUS_OK;
}

static bool keeps_order(const Graph *graph, const Node *node, const Shape *shape) {
    Call call;
    row_describe(&call, graph, node, NULL);
    for (int i = 0, last = -1; i < shape->rank; i++) {
        const int axis = op_dimension_at(&call, i, shape->rank);
        if (shape->dims[axis] == 1) continue;
        if (axis < last) return false;
        last = axis;
    }
    return true;
}

static bool moves_nothing(const Graph *graph, const Node *node, const Shape *shapes) {
    if (node->input_count == 0 || node->output_count != 1 || !graph_has(graph, node->inputs[0]) ||
        node->outputs[0] == NO_VALUE)
        return false;
    const Shape *from = &shapes[node->inputs[0]];
    if (shape_count(from) != shape_count(&shapes[node->outputs[0]])) return false;
    if (node_is(node, "slice")) return slice_cut(graph, node).start == 0;
    if (node_is(node, "permute")) return keeps_order(graph, node, from);
    if (node_is(node, "index_select"))
        return graph->values[node->inputs[1]].kind == VALUE_LITERAL &&
               shape_count(&shapes[node->inputs[1]]) == 1;
    return node_is(node, "expand") || node_is_view(graph, node);
}

void graph_fingerprint(const Graph *graph, const uint64_t *labels, const Shape *shapes,
                       uint64_t *fingerprints) {
    memcpy(fingerprints, labels, graph->value_count * sizeof *labels);
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (moves_nothing(graph, node, shapes)) {
            fingerprints[node->outputs[0]] = fingerprints[node->inputs[0]];
            continue;
        }
        uint64_t hash = 0;
        for (const ValueId *id = node->inputs; id < node->inputs + node->input_count; id++)
            hash = graph_has(graph, *id) ? mix_shape(mix(hash, fingerprints[*id]), &shapes[*id])
                                         : mix(hash, 0);
        for (const ValueId *id = node->outputs; id < node->outputs + node->output_count; id++)
            if (*id != NO_VALUE)
                fingerprints[*id] = mix_shape(mix(hash, labels[*id]), &shapes[*id]);
    }
}

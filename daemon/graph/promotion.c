#include "daemon/graph/promotion.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/primitives.h"

#include <math.h>

typedef enum { CATEGORY_NONE, CATEGORY_FLAG, CATEGORY_INTEGER, CATEGORY_FLOAT } Category;

static Category category_of(Datatype datatype) {
    if (datatype_is_float(datatype)) return CATEGORY_FLOAT;
    if (datatype_is_integer(datatype)) return CATEGORY_INTEGER;
    return datatype == DATATYPE_BOOL ? CATEGORY_FLAG : CATEGORY_NONE;
}

// DATATYPE_NONE for an input that takes no part.
static Datatype promoted_datatype(const Graph *graph, const Node *node, size_t input) {
    if (!port_is_promoted(port_at(&node->op->inputs, input)->port.kind)) return DATATYPE_NONE;
    return graph_type(graph, node->inputs[input])->datatype;
}

// A real parameter, such as a bound of clamp, counts as an untyped number among the inputs.
static bool needs_floats(const Node *node, Datatype datatype) {
    for (size_t i = 0; i < node->attribute_count; i++) {
        const Attribute *each = &node->attributes[i];
        if (each->kind == PARAMETER_REAL &&
            (datatype == DATATYPE_BOOL || each->real != floor(each->real) ||
             fabs(each->real) > LARGEST_INTEGER))
            return true;
    }
    return node->op->inputs.items[0].port.kind == PORT_REAL;
}

static Datatype common_datatype(const Graph *graph, const Node *node) {
    Datatype common = DATATYPE_NONE;
    for (size_t i = 0; i < node->input_count; i++) {
        const Datatype datatype = promoted_datatype(graph, node, i);
        if (category_of(datatype) > category_of(common)) common = datatype;
    }
    return !datatype_is_float(common) && needs_floats(node, common) ? DATATYPE_FP32 : common;
}

Status promote_inputs(Graph *graph, Node *node) {
    const Datatype common = common_datatype(graph, node);
    Builder builder = {graph, node->origin};
    ValueId *inputs = NULL;
    for (size_t i = 0; i < node->input_count; i++) {
        const Category own = category_of(promoted_datatype(graph, node, i));
        if (own == CATEGORY_NONE || own == category_of(common)) continue;
        if (!inputs)
            inputs = pool_copy(&graph->pool, node->inputs, node->input_count * sizeof *inputs);
        if (!inputs) return fail_out_of_host_memory();
        inputs[i] = cast(&builder, inputs[i], common);
    }
    if (inputs) node->inputs = inputs;
    return builder.status;
}

bool scales_fp16_by_integers(const Graph *graph, const Node *node) {
    if (!node_is(node, "mul") && !node_is(node, "div")) return false;
    const Datatype a = promoted_datatype(graph, node, 0);
    const Datatype b = promoted_datatype(graph, node, 1);
    return (a == DATATYPE_FP16 && datatype_is_integer(b)) ||
           (b == DATATYPE_FP16 && datatype_is_integer(a));
}

Status emit_in_fp32(Graph *graph, const Node *node) {
    Builder builder = {graph, node->origin};
    const ValueId a = widen(&builder, node->inputs[0]);
    const ValueId b = widen(&builder, node->inputs[1]);
    const ValueId result = cast(&builder, binary(&builder, node->op->name, a, b), DATATYPE_FP16);
    TRY(builder.status);
    graph->values[node->outputs[0]].type = *graph_type(graph, result);
    return emit_alias(graph, node->origin, result, node->outputs[0]);
}

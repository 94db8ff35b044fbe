#include "daemon/graph/builder.h"

#include "daemon/graph/constants.h"
#include "daemon/graph/primitives.h"

#include <math.h>
#include <string.h>

// Notes a failure, and returns whether all is well.
static bool check(Builder *builder, Status status) {
    if (builder->status == STATUS_OK) builder->status = status;
    return builder->status == STATUS_OK;
}

static Status emit_node(Graph *graph, Node node, ValueId *outputs) {
    for (size_t i = 0; i < node.op->outputs.count; i++)
        TRY(graph_add_value(graph, node.op->outputs.items[i].port.name, &outputs[i]));
    node.outputs = outputs;
    node.output_count = node.op->outputs.count;
    return graph_emit(graph, &node);
}

void build_again(Builder *builder, const Node *node, const ValueId *inputs, ValueId *outputs) {
    Node again = *node;
    again.inputs = inputs;
    again.is_implied = true;
    if (builder->status == STATUS_OK && check(builder, emit_node(builder->graph, again, outputs)))
        return;
    for (size_t i = 0; i < node->op->outputs.count; i++) outputs[i] = NO_VALUE;
}

// -1 if there is none.
static int parameter_index(const Parameter *parameters, const char *name) {
    for (int i = 0; parameters[i].name; i++)
        if (strcmp(parameters[i].name, name) == 0) return i;
    return -1;
}

double parameter_named(const Call *call, const char *name) {
    const int index = parameter_index(call->op->parameters, name);
    return index < 0 ? (double)NAN : call->parameters[index];
}

static Status make_attribute(Attribute *attribute, const Operator *op, const Keyword *keyword) {
    const int index = parameter_index(op->parameters, keyword->name);
    if (index < 0) return fail(STATUS_INTERNAL, "%s takes no \"%s\"", op->name, keyword->name);
    attribute_set(attribute, index, op->parameters[index].kind, keyword->number);
    if (keyword->shape) attribute->shape = *keyword->shape;
    if (attribute->kind == PARAMETER_DIMENSIONS) attribute->dimensions = keyword->dimensions;
    return STATUS_OK;
}

ValueId build(Builder *builder, const char *op, Arguments arguments, const Keyword *keywords) {
    if (builder->status != STATUS_OK) return NO_VALUE;
    Attribute attributes[MAX_PARAMETERS];
    Node node = {operator_find(op), builder->origin, .attributes = attributes};
    if (!node.op) {
        builder->status = fail(STATUS_INTERNAL, "there is no op \"%s\"", op);
        return NO_VALUE;
    }
    for (const Keyword *each = keywords; each && each->name; each++)
        check(builder, make_attribute(&attributes[node.attribute_count++], node.op, each));
    node.input_count = node.op->inputs.count;
    for (size_t i = arguments.count; i < MAX_INPUTS; i++) arguments.items[i] = NO_VALUE;
    ValueId outputs[MAX_PORTS] = {NO_VALUE};
    build_again(builder, &node, arguments.items, outputs);
    return outputs[0];
}

ValueId unary(Builder *builder, const char *op, ValueId x) {
    return build(builder, op, ON(x), NULL);
}

ValueId binary(Builder *builder, const char *op, ValueId a, ValueId b) {
    return build(builder, op, ON(a, b), NULL);
}

ValueId where(Builder *builder, ValueId condition, ValueId a, ValueId b) {
    return build(builder, "where", ON(condition, a, b), NULL);
}

ValueId reduce(Builder *builder, const char *op, ValueId x, unsigned dimensions) {
    Dimensions listed = {0};
    for (int i = 0; i < shape_of(builder, x).rank; i++)
        if (dimensions >> i & 1) listed.items[listed.count++] = i;
    if (listed.count == 0) return x;
    return build(builder, op, ON(x), WITH({"dim", .dimensions = listed}, {"keepdim", true}));
}

ValueId constant(Builder *builder, double value, Datatype datatype) {
    if (builder->status != STATUS_OK) return NO_VALUE;
    ValueId id = NO_VALUE;
    builder->status =
        graph_add_constant(builder->graph, builder->origin, (ValueType){datatype}, value, &id);
    return id;
}

ValueId cast(Builder *builder, ValueId x, Datatype datatype) {
    if (datatype_of(builder, x) == datatype) return x;
    return build(builder, "cast", ON(x), WITH({"datatype", datatype}));
}

ValueId widen(Builder *builder, ValueId x) {
    return datatype_is_half(datatype_of(builder, x)) ? cast(builder, x, DATATYPE_FP32) : x;
}

static bool has_shape(const Builder *builder, ValueId x, const Shape *shape) {
    return shape_equal(&graph_type(builder->graph, x)->shape, shape);
}

ValueId view(Builder *builder, ValueId x, Shape shape) {
    if (builder->status != STATUS_OK) return NO_VALUE;
    if (!has_shape(builder, x, &shape))
        builder->status = emit_view(builder->graph, builder->origin, x, &shape, &x);
    return x;
}

Shape pattern_for(const Builder *builder, Shape shape) {
    for (size_t *dim = shape.dims; dim < shape.dims + shape.rank; dim++)
        if (*dim == FREE_DIMENSION) *dim = dim_new_symbol(builder->graph->symbols);
    return shape;
}

ValueId expand(Builder *builder, ValueId x, Shape shape) {
    if (has_shape(builder, x, &shape)) return x;
    shape = pattern_for(builder, shape);
    return build(builder, "expand", ON(x), WITH({"shape", .shape = &shape}));
}

ValueId sum_to(Builder *builder, ValueId x, Shape shape) {
    const Shape whole = shape_of(builder, x);
    unsigned repeated = 0;
    for (int i = 0, own = shape.rank - whole.rank; i < whole.rank; i++, own++)
        if (whole.dims[i] != 1 && (own < 0 || shape.dims[own] == 1)) repeated |= 1U << i;
    return view(builder, reduce(builder, "sum", x, repeated), shape);
}

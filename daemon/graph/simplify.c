#include "daemon/graph/simplify.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/constants.h"
#include "daemon/graph/primitives.h"
#include "daemon/graph/uses.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

// By value of the source.
typedef struct {
    ValueId same; // what later nodes read in its place
    bool is_kept;
    bool is_behind_kept; // it is kept, or a kept value is a view of it
    ValueId half;        // that it was widened from, or NO_VALUE
} Fate;

// An open hash table. An item is one more than a node's position or a literal's id.
typedef struct {
    uint32_t *items;
    size_t mask;
} Table;

typedef struct {
    Graph *graph;
    const Graph *source;
    Fate *fates;
    Table nodes;
    Table literals;
    ValueId *inputs;  // room for those of the widest node
    ValueId *fillers; // by value of the source: a literal that each of its elements equals
} Pass;

static bool table_open(Table *table, size_t most) {
    size_t size = 16;
    while (size < 2 * most) size *= 2;
    *table = (Table){calloc(size, sizeof *table->items), size - 1};
    return table->items != NULL;
}

static bool have_one_type(const Graph *graph, ValueId a, ValueId b) {
    const ValueType *first = graph_type(graph, a);
    const ValueType *second = graph_type(graph, b);
    return first->datatype == second->datatype && shape_equal(&first->shape, &second->shape);
}

// The first literal with the same type and bits, or the value itself if it is no number.
static ValueId first_equal(const Pass *pass, ValueId id) {
    double number = 0;
    if (!literal_number(pass->graph, id, &number)) return id;
    const ValueType *type = graph_type(pass->graph, id);
    const uint64_t seed = (uint64_t)type->datatype << 8 | (uint64_t)type->shape.rank;
    for (uint64_t at = XXH3_64bits_withSeed(&number, sizeof number, seed);; at++) {
        uint32_t *item = &pass->literals.items[at & pass->literals.mask];
        if (*item == 0) *item = id + 1;
        double other = 0;
        if (*item == id + 1 || (have_one_type(pass->graph, id, *item - 1) &&
                                literal_number(pass->graph, *item - 1, &other) && other == number &&
                                !signbit(other) == !signbit(number)))
            return *item - 1;
    }
}

static bool are_equal(const Graph *graph, const Node *a, const Node *b) {
    bool equal = a->op == b->op && a->input_count == b->input_count &&
                 a->output_count == b->output_count && a->attribute_count == b->attribute_count &&
                 memcmp(a->inputs, b->inputs, a->input_count * sizeof *a->inputs) == 0 &&
                 // NOLINTNEXTLINE(*-memory-comparison,cert-*): attribute_set() clears the padding
                 memcmp(a->attributes, b->attributes, a->attribute_count * sizeof(Attribute)) == 0;
    for (size_t i = 0; equal && i < a->output_count; i++)
        equal = have_one_type(graph, a->outputs[i], b->outputs[i]);
    return equal;
}

// The item that holds an equal node, or else an empty one.
static uint32_t *find_node(const Pass *pass, const Node *node) {
    const Shape *shape = &graph_type(pass->graph, node->outputs[0])->shape;
    uint64_t at = XXH3_64bits_withSeed(node->inputs, node->input_count * sizeof *node->inputs,
                                       (uintptr_t)node->op);
    at = XXH3_64bits_withSeed(node->attributes, node->attribute_count * sizeof(Attribute), at);
    for (at = XXH3_64bits_withSeed(shape->dims, (size_t)shape->rank * sizeof(size_t), at);; at++) {
        uint32_t *item = &pass->nodes.items[at & pass->nodes.mask];
        if (*item == 0 || are_equal(pass->graph, &pass->graph->nodes[*item - 1], node)) return item;
    }
}

static Status replace(const Pass *pass, const Node *node, ValueId id, ValueId same) {
    pass->fates[id].same = same;
    return pass->fates[id].is_kept ? emit_alias(pass->graph, node->origin, same, id) : STATUS_OK;
}

// What each of its elements is, or NaN.
static double number_of(const Pass *pass, ValueId id) {
    if (id < pass->source->value_count && pass->fillers[id] != NO_VALUE) id = pass->fillers[id];
    double number = 0;
    return literal_number(pass->graph, id, &number) ? number : (double)NAN;
}

// The input that the node leaves as it is, or NO_VALUE.
static ValueId unchanged_input(const Pass *pass, const Node *node) {
    const ValueId *in = node->inputs;
    if (node_is(node, "where")) {
        const double condition = number_of(pass, in[0]);
        return isnan(condition) ? NO_VALUE : in[condition != 0 ? 1 : 2];
    }
    // This undoes a widening if it casts to the former type, which the caller checks.
    if (node_is(node, "cast"))
        return in[0] < pass->source->value_count ? pass->fates[in[0]].half : NO_VALUE;
    if (node_is(node, "scale"))
        return node->attribute_count == 0 || node->attributes->real == 1 ? in[0] : NO_VALUE;
    if (node_is(node, "mul") && number_of(pass, in[0]) == 1) return in[1];
    const bool keeps_at_one = node_is(node, "mul") || node_is(node, "div") || node_is(node, "pow");
    return keeps_at_one && number_of(pass, in[1]) == 1 ? in[0] : NO_VALUE;
}

// PyTorch takes these exponents by the same short cuts.
static ValueId cheap_power(Builder *b, ValueId x, double exponent) {
    if (exponent == 2) return unary(b, "square", x);
    if (exponent == 3) return binary(b, "mul", unary(b, "square", x), x);
    if (exponent == 0.5) return unary(b, "sqrt", x);
    if (exponent == -0.5) return unary(b, "rsqrt", x);
    if (exponent == -1) return binary(b, "div", constant(b, 1, datatype_of(b, x)), x);
    return NO_VALUE;
}

// Its reciprocal is exact, and is a normal number in every float type.
static bool is_modest_power_of_two(double number) {
    int exponent = 0;
    return fabs(frexp(number, &exponent)) == 0.5 && abs(exponent) < 14;
}

// Emits cheaper nodes for the output, or returns NO_VALUE.
static ValueId rewrite(const Pass *pass, const Node *node, Builder *b) {
    if (!node_is(node, "pow") && !node_is(node, "div")) return NO_VALUE;
    const ValueId x = node->inputs[0];
    const double number = number_of(pass, node->inputs[1]);
    if (!datatype_is_float(datatype_of(b, x)) || !have_one_type(b->graph, x, node->outputs[0]))
        return NO_VALUE;
    if (node_is(node, "pow")) return cheap_power(b, x, number);
    if (!is_modest_power_of_two(number)) return NO_VALUE;
    return binary(b, "mul", x, constant(b, 1 / number, datatype_of(b, x)));
}

// A cheaper way to the node's one output, or NO_VALUE.
static Status find_short_cut(const Pass *pass, const Node *node, ValueId *same) {
    Graph *graph = pass->graph;
    const ValueId output = node->outputs[0];
    double number = 1;
    if ((node_is(node, "ones") && shape_count(&graph_type(graph, output)->shape) == 1) ||
        (node_is_view(graph, node) && literal_number(graph, node->inputs[0], &number)) ||
        node_number(graph, node, &number)) {
        TRY(graph_add_constant(graph, node->origin, *graph_type(graph, output), number, same));
        *same = first_equal(pass, *same);
        return STATUS_OK;
    }
    *same = unchanged_input(pass, node);
    if (have_one_type(graph, *same, output) && !pass->fates[output].is_behind_kept)
        return STATUS_OK;
    Builder builder = {graph, node->origin};
    *same = rewrite(pass, node, &builder);
    return builder.status;
}

// The gradient of these is the op itself, which does not need x. `datatype` is room for a cast's.
static void take_forward_op(const Graph *graph, Node *node, Attribute *datatype) {
    const Datatype result = graph_type(graph, node->outputs[0])->datatype;
    const bool is_cast = node_is(node, "cast_grad") &&
                         datatype_is_float(graph_type(graph, node->inputs[1])->datatype);
    if (!datatype_is_float(result) || !(is_cast || node_is(node, "scale_grad"))) return;
    node->op = node->op->forward;
    node->inputs++;
    node->input_count--;
    if (!is_cast) return;
    attribute_set(datatype, 0, PARAMETER_DATATYPE, result);
    node->attributes = datatype;
    node->attribute_count = 1;
}

static Status add_node(const Pass *pass, Node node) {
    Graph *graph = pass->graph;
    Attribute datatype;
    for (size_t i = 0; i < node.input_count; i++)
        pass->inputs[i] = node.inputs[i] == NO_VALUE ? NO_VALUE : pass->fates[node.inputs[i]].same;
    node.inputs = pass->inputs;
    take_forward_op(graph, &node, &datatype);
    uint32_t *item = find_node(pass, &node);
    for (size_t i = 0; *item != 0 && i < node.output_count; i++)
        if (graph_has(graph, node.outputs[i]))
            TRY(replace(pass, &node, node.outputs[i], graph->nodes[*item - 1].outputs[i]));
    if (*item != 0) return STATUS_OK;

    ValueId same = NO_VALUE;
    if (node.output_count == 1 && graph_has(graph, node.outputs[0]))
        TRY(find_short_cut(pass, &node, &same));
    if (same != NO_VALUE) return replace(pass, &node, node.outputs[0], same);
    if (node_is(&node, "expand")) pass->fillers[node.outputs[0]] = node.inputs[0];
    if (node_widens_halves(graph, &node)) pass->fates[node.outputs[0]].half = node.inputs[0];
    TRY(graph_add_node(graph, &node));
    *item = (uint32_t)graph->node_count;
    return STATUS_OK;
}

static Status run(const Pass *pass, Kept kept) {
    const Graph *source = pass->source;
    for (ValueId id = 0; id < source->value_count; id++) {
        pass->fates[id].same = first_equal(pass, id);
        pass->fates[id].half = pass->fillers[id] = NO_VALUE;
    }
    for (size_t i = 0; i < kept.count; i++)
        pass->fates[kept.items[i]].is_kept = pass->fates[kept.items[i]].is_behind_kept = true;
    for (size_t position = source->node_count; position-- > 0;) {
        const Node *node = &source->nodes[position];
        if (node_is_view(source, node) && pass->fates[node->outputs[0]].is_behind_kept)
            pass->fates[node->inputs[0]].is_behind_kept = true;
    }
    for (size_t i = 0; i < source->node_count; i++) TRY(add_node(pass, source->nodes[i]));
    return STATUS_OK;
}

Status graph_simplify(Graph *graph, const Graph *source, Kept kept) {
    TRY(graph_copy_values(graph, source));
    Pass pass = {graph, source, calloc(source->value_count + 1, sizeof(Fate)),
                 .inputs = calloc(graph_most_inputs(source), sizeof(ValueId)),
                 .fillers = calloc(source->value_count + 1, sizeof(ValueId))};
    const bool has_room = table_open(&pass.nodes, source->node_count) &&
                          table_open(&pass.literals, source->literal_count + source->node_count) &&
                          pass.fates && pass.inputs && pass.fillers;
    const Status status = has_room ? run(&pass, kept) : fail_out_of_host_memory();
    free(pass.fates);
    free(pass.nodes.items);
    free(pass.literals.items);
    free(pass.inputs);
    free(pass.fillers);
    return status;
}

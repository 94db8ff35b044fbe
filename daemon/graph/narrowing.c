#include "daemon/graph/narrowing.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/primitives.h"
#include "daemon/graph/uses.h"

#include <stdlib.h>

// By value of the source.
typedef struct {
    ValueId half;   // the same in a half type, or NO_VALUE
    bool is_exact;  // it is that one, widened
    bool is_wanted; // by a product of the precision of the node that writes it
    bool is_kept;
} Twin;

typedef struct {
    Graph *graph;
    Uses uses;
    Twin *twins;
    ValueId *inputs; // room for those of the widest node
} Pass;

static Datatype half_type(const Node *node) {
    if (node->precision == PRECISION_FP16) return DATATYPE_FP16;
    return node->precision == PRECISION_BF16 ? DATATYPE_BF16 : DATATYPE_NONE;
}

static bool is_single(const Graph *graph, ValueId id) {
    return graph_type(graph, id)->datatype == DATATYPE_FP32;
}

// A short sum, or one with a constant matrix, is arithmetic such as positions times frequencies.
static bool is_product(const Graph *graph, const Node *node) {
    enum { LEAST_DEPTH = 8 };
    if (!is_single(graph, node->outputs[0])) return false;
    if (!node_is(node, "matmul") && !node_is(node, "linear")) return node_is(node, "conv2d");
    return length_from_end(graph, node->inputs[0], 0) >= LEAST_DEPTH &&
           graph->values[node->inputs[0]].kind != VALUE_LITERAL &&
           graph->values[node->inputs[1]].kind != VALUE_LITERAL;
}

// Its result is the same whether its inputs are rounded or it is.
static bool only_selects(const Graph *graph, const Node *node) {
    return is_single(graph, node->outputs[0]) &&
           (node_is_view(graph, node) || node_is(node, "permute") || node_is(node, "slice") ||
            node_is(node, "expand") || node_is(node, "concat") || node_is(node, "max_pool2d") ||
            node_is(node, "relu"));
}

// The bias then goes into the product's kernel.
static bool adds_bias(const Pass *pass, const Node *node) {
    const Graph *source = pass->uses.graph;
    for (int side = 0; node_is(node, "add") && side < 2; side++) {
        const Node *product = writer_of(&pass->uses, node->inputs[side], "matmul");
        const Value *bias = &source->values[node->inputs[1 - side]];
        if (product && is_product(source, product) && half_type(product) == half_type(node) &&
            graph_type(source, product->inputs[1])->shape.rank == 2 && bias->kind == VALUE_INPUT &&
            bias->type.shape.rank == 1)
            return true;
    }
    return false;
}

static void find_wants(const Pass *pass) {
    const Graph *source = pass->uses.graph;
    for (size_t position = source->node_count; position-- > 0;) {
        const Node *node = &source->nodes[position];
        if (half_type(node) == DATATYPE_NONE ||
            !(is_product(source, node) ||
              (only_selects(source, node) && pass->twins[node->outputs[0]].is_wanted)))
            continue;
        for (size_t i = 0; i < node->input_count; i++) {
            const Node *writer = writer_of(&pass->uses, node->inputs[i], NULL);
            if (writer && writer->precision == node->precision)
                pass->twins[node->inputs[i]].is_wanted = true;
        }
    }
}

static bool has_twin(const Pass *pass, ValueId id, Datatype datatype) {
    return graph_type(pass->graph, pass->twins[id].half)->datatype == datatype;
}

static bool inputs_are_exact(const Pass *pass, const Node *node) {
    for (const ValueId *id = node->inputs; id < node->inputs + node->input_count; id++)
        if (graph_has(pass->graph, *id) &&
            !(pass->twins[*id].is_exact && has_twin(pass, *id, half_type(node))))
            return false;
    return true;
}

// As an adapter's two terms are. Attention then reads their sum where it lies, as it would a
// product.
static bool sums_products_to_move(const Pass *pass, const Node *node) {
    if (!node_is(node, "add") || !inputs_are_exact(pass, node)) return false;
    const Node *reader = only_reader(&pass->uses, node->outputs[0], NULL);
    return reader && node_is(reader, "permute");
}

static ValueId narrowed(const Pass *pass, Builder *b, ValueId id, Datatype datatype) {
    if (!is_single(pass->graph, id)) return id;
    if (!has_twin(pass, id, datatype)) {
        pass->twins[id].half = cast(b, id, datatype);
        pass->twins[id].is_exact = false;
    }
    return pass->twins[id].half;
}

// The node again, with a new value of that type for its output.
static Status emit_as(const Pass *pass, Node node, Datatype datatype, ValueId *output) {
    const Value old = pass->graph->values[node.outputs[0]];
    TRY(graph_add_typed_value(pass->graph, old.name, (ValueType){datatype, old.type.shape},
                              output));
    node.outputs = output;
    return graph_add_node(pass->graph, &node);
}

static Status emit_in_halves(const Pass *pass, const Node *node) {
    Builder b = {pass->graph, node->origin};
    Node narrow = *node;
    for (size_t i = 0; i < node->input_count; i++)
        pass->inputs[i] = narrowed(pass, &b, node->inputs[i], half_type(node));
    TRY(b.status);
    narrow.inputs = pass->inputs;
    // Where it was a view, a cast now has another type for its input.
    if (node_is_view(pass->uses.graph, node))
        return emit_view(pass->graph, node->origin, narrow.inputs[0],
                         &graph_type(pass->uses.graph, node->outputs[0])->shape,
                         &pass->twins[node->outputs[0]].half);
    return emit_as(pass, narrow, half_type(node), &pass->twins[node->outputs[0]].half);
}

static Status emit_widening(const Pass *pass, const Node *node) {
    Twin *twin = &pass->twins[node->outputs[0]];
    Attribute datatype;
    attribute_set(&datatype, 0, PARAMETER_DATATYPE, DATATYPE_FP32);
    twin->is_exact = true;
    return graph_add_node(pass->graph, &(Node){operator_find("cast"), node->origin, &twin->half, 1,
                                               node->outputs, 1, &datatype, 1, true});
}

static Status emit_rounded(const Pass *pass, const Node *node) {
    Builder b = {pass->graph, node->origin};
    ValueId wide = NO_VALUE;
    TRY(emit_as(pass, *node, DATATYPE_FP32, &wide));
    pass->twins[node->outputs[0]].half = cast(&b, wide, half_type(node));
    TRY(b.status);
    return emit_widening(pass, node);
}

static Status emit_with_tf32(const Pass *pass, Node node) {
    Attribute attributes[MAX_PARAMETERS + 1];
    int flag = 0;
    while (strcmp(node.op->parameters[flag].name, "tf32") != 0) flag++;
    memcpy(attributes, node.attributes, node.attribute_count * sizeof *attributes);
    attribute_set(&attributes[node.attribute_count++], flag, PARAMETER_FLAG, true);
    node.attributes = attributes;
    return graph_add_node(pass->graph, &node);
}

static Status add_node(const Pass *pass, const Node *node) {
    const Graph *source = pass->uses.graph;
    if (node->precision == PRECISION_TF32 && is_product(source, node))
        return emit_with_tf32(pass, *node);
    if (half_type(node) == DATATYPE_NONE || node->output_count != 1 ||
        !is_single(source, node->outputs[0]))
        return graph_add_node(pass->graph, node);
    const Twin *twin = &pass->twins[node->outputs[0]];
    const bool selects = only_selects(source, node);
    if (is_product(source, node) || adds_bias(pass, node) || sums_products_to_move(pass, node) ||
        (selects && inputs_are_exact(pass, node))) {
        TRY(emit_in_halves(pass, node));
        return emit_widening(pass, node);
    }
    if (twin->is_wanted && selects) TRY(emit_in_halves(pass, node));
    return twin->is_wanted && !selects && !twin->is_kept ? emit_rounded(pass, node)
                                                         : graph_add_node(pass->graph, node);
}

bool graph_has_lower_precision(const Graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i].precision != PRECISION_FP32) return true;
    return false;
}

static Status run(Pass *pass, const Graph *source, Kept kept) {
    if (!pass->twins || !pass->inputs) return fail_out_of_host_memory();
    TRY(uses_create(&pass->uses, source, kept));
    for (ValueId id = 0; id < source->value_count; id++) pass->twins[id].half = NO_VALUE;
    for (size_t i = 0; i < kept.count; i++) pass->twins[kept.items[i]].is_kept = true;
    find_wants(pass);
    for (size_t i = 0; i < source->node_count; i++) TRY(add_node(pass, &source->nodes[i]));
    return STATUS_OK;
}

Status graph_narrow(Graph *graph, const Graph *source, Kept kept) {
    TRY(graph_copy_values(graph, source));
    Pass pass = {graph, .twins = calloc(source->value_count + 1, sizeof(Twin)),
                 .inputs = calloc(graph_most_inputs(source), sizeof(ValueId))};
    const Status status = run(&pass, source, kept);
    uses_free(&pass.uses);
    free(pass.twins);
    free(pass.inputs);
    return status;
}

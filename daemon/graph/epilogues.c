#include "daemon/graph/epilogues.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/product_node.h"
#include "daemon/graph/row_rules.h"

#include <stdlib.h>

// By value. A position counts from 1, and 0 is none.
typedef struct {
    uint32_t maker;
    uint32_t reader;       // the first
    uint32_t reader_count; // a kept value has one more; ReLU's gradient does not count
    bool has_gradient_reader;
    ValueId same; // what ReLU's gradient reads in its place
} Uses;

typedef struct {
    Graph *graph;
    const Graph *source;
    Uses *uses;
    bool *is_folded; // by node
    bool is_host;
} Pass;

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): `uses` has every value
// NULL unless it has just that one, and it is that op.
static const Node *only_reader(const Pass *pass, ValueId id, const char *op) {
    const Uses *uses = &pass->uses[id];
    if (uses->reader_count != 1 || uses->reader == 0 || pass->is_folded[uses->reader - 1])
        return NULL;
    const Node *reader = &pass->source->nodes[uses->reader - 1];
    return node_is(reader, op) ? reader : NULL;
}

static void extend(const Pass *pass, ProductNode *chain, const Node *node) {
    chain->result = node->outputs[0];
    chain->origins[chain->origin_count++] = node->origin;
    pass->is_folded[node - pass->source->nodes] = chain->origin_count > 1;
}

static bool begin_chain(const Pass *pass, const Node *node, ProductNode *chain) {
    const Graph *source = pass->source;
    const bool is_linear = node_is(node, "linear");
    Call call;
    if ((!is_linear && !node_is(node, "matmul")) ||
        row_call(&call, source, node, NULL) != STATUS_OK || tensor_count(call.outputs) == 0 ||
        call.inputs[PRODUCT_WEIGHT].shape.rank != 2 ||
        (!is_linear && parameter_named(&call, "transpose_a") != 0))
        return false;
    *chain = (ProductNode){{node->inputs[PRODUCT_X], node->inputs[PRODUCT_WEIGHT],
                            is_linear ? node->inputs[PRODUCT_BIAS] : NO_VALUE},
                           .is_transposed = is_linear || parameter_named(&call, "transpose_b") != 0,
                           .tf32 = parameter_named(&call, "tf32") != 0,
                           .precision = node->precision};
    extend(pass, chain, node);
    return true;
}

static void fold_bias(const Pass *pass, const Node *product, ProductNode *chain) {
    const Graph *source = pass->source;
    const Node *add = only_reader(pass, chain->result, "add");
    if (!add || graph_has(source, chain->inputs[PRODUCT_BIAS]) ||
        pass->uses[chain->result].has_gradient_reader)
        return;
    const ValueId bias = add->inputs[add->inputs[0] == chain->result];
    const Shape *own = &graph_type(source, bias)->shape;
    const Shape *whole = &graph_type(source, chain->result)->shape;
    const size_t columns = length_from_end(source, chain->result, 0);
    if (own->rank > whole->rank || length_from_end(source, bias, 0) != columns ||
        shape_count(own) != columns || pass->uses[bias].maker > product - source->nodes)
        return;
    chain->inputs[PRODUCT_BIAS] = bias;
    extend(pass, chain, add);
}

// Where elementwise work follows, fusing the ReLU with that costs nothing. Its gradient can read
// its result, which is above 0 just where its input is.
static void fold_relu(const Pass *pass, ProductNode *chain) {
    const Node *relu = only_reader(pass, chain->result, "relu");
    const Product product = product_node_sizes(pass->source, chain);
    // Some of cuBLAS's kernels would make 0 of a NaN.
    if (!relu || !(pass->is_host || product_is_small(&product))) return;
    const uint32_t next = pass->uses[relu->outputs[0]].reader;
    const Op *row = next > 0 ? pass->source->nodes[next - 1].op->row : NULL;
    if (row && row->is_elementwise) return;
    pass->uses[chain->result].same = relu->outputs[0];
    chain->epilogue = EPILOGUE_RELU;
    extend(pass, chain, relu);
}

static Status add_node(const Pass *pass, const Node *node) {
    ProductNode chain;
    if (begin_chain(pass, node, &chain)) {
        fold_bias(pass, node, &chain);
        fold_relu(pass, &chain);
        const bool is_layer = chain.precision != PRECISION_FP32 ||
                              pass->source->values[chain.inputs[PRODUCT_WEIGHT]].is_frozen;
        if (chain.origin_count > 1 || is_layer) return emit_product(pass->graph, &chain);
    }
    if (!node_is(node, "relu_grad")) return graph_add_node(pass->graph, node);
    Node gradient = *node;
    gradient.inputs = (ValueId[]){pass->uses[node->inputs[0]].same, node->inputs[1]};
    return graph_add_node(pass->graph, &gradient);
}

static void count_uses(const Pass *pass, Kept kept) {
    const Graph *source = pass->source;
    for (ValueId id = 0; id < source->value_count; id++) pass->uses[id].same = id;
    for (size_t i = 0; i < kept.count; i++) pass->uses[kept.items[i]].reader_count++;
    for (uint32_t position = 1; position <= source->node_count; position++) {
        const Node *node = &source->nodes[position - 1];
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i] != NO_VALUE) pass->uses[node->outputs[i]].maker = position;
        for (size_t i = 0; i < node->input_count; i++) {
            if (node->inputs[i] == NO_VALUE) continue;
            Uses *uses = &pass->uses[node->inputs[i]];
            if (i == 0 && node_is(node, "relu_grad")) {
                uses->has_gradient_reader = true;
                continue;
            }
            if (uses->reader == 0) uses->reader = position;
            uses->reader_count++;
        }
    }
}

// NOLINTEND(clang-analyzer-security.ArrayBound)

static Status run(const Pass *pass, Kept kept) {
    if (!pass->uses || !pass->is_folded) return fail_out_of_host_memory();
    count_uses(pass, kept);
    for (size_t i = 0; i < pass->source->node_count; i++)
        if (!pass->is_folded[i]) TRY(add_node(pass, &pass->source->nodes[i]));
    return STATUS_OK;
}

Status graph_fold_epilogues(Graph *graph, const Graph *source, Kept kept, bool is_host) {
    TRY(graph_copy_values(graph, source));
    const Pass pass = {graph, source, calloc(source->value_count + 1, sizeof(Uses)),
                       calloc(source->node_count + 1, sizeof(bool)), is_host};
    const Status status = run(&pass, kept);
    free(pass.uses);
    free(pass.is_folded);
    return status;
}

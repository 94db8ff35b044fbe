#include "daemon/graph/layers.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/frozen.h"
#include "daemon/graph/gelu_pattern.h"
#include "daemon/graph/primitives.h"
#include "daemon/graph/product_node.h"

#include <stdlib.h>

enum { MOST_SIBLINGS = 3 };

// By value: the products that read it and can be joined.
typedef struct {
    const Node *nodes[MOST_SIBLINGS];
    size_t count;
} Siblings;

typedef struct {
    Graph *graph;
    Uses uses;
    bool *is_frozen; // by value
    bool *is_done;   // by value: an earlier node has written it
    Siblings *siblings;
    bool is_host;
} Pass;

static bool has_frozen_weights(const Pass *pass, const ProductNode *product) {
    const ValueId bias = product->inputs[PRODUCT_BIAS];
    return pass->is_frozen[product->inputs[PRODUCT_WEIGHT]] &&
           (!graph_has(pass->graph, bias) || pass->is_frozen[bias]);
}

// Only heads are worth it, since attention reads them where they lie.
static bool is_cut_into_heads(const Pass *pass, ValueId result) {
    const Node *reader = only_reader(&pass->uses, result, NULL);
    return reader && node_is_view(pass->uses.graph, reader);
}

static bool are_alike(const Pass *pass, const ProductNode *a, const ProductNode *b) {
    return a->is_transposed == b->is_transposed && a->tf32 == b->tf32 &&
           graph_has(pass->graph, a->inputs[PRODUCT_BIAS]) ==
               graph_has(pass->graph, b->inputs[PRODUCT_BIAS]);
}

static void note_sibling(const Pass *pass, const Node *node) {
    ProductNode product;
    ProductNode first;
    if (!product_node_read(node, &product) || product.epilogue != EPILOGUE_NONE ||
        !has_frozen_weights(pass, &product) || !is_cut_into_heads(pass, product.result) ||
        (graph_has(pass->graph, product.inputs[PRODUCT_BIAS]) &&
         graph_type(pass->graph, product.inputs[PRODUCT_BIAS])->shape.rank != 1))
        return;
    Siblings *siblings = &pass->siblings[product.inputs[PRODUCT_X]];
    if (siblings->count == MOST_SIBLINGS) return;
    if (siblings->count == 0 ||
        (product_node_read(siblings->nodes[0], &first) && are_alike(pass, &first, &product)))
        siblings->nodes[siblings->count++] = node;
}

static ValueId join(Builder *b, const Siblings *siblings, int input, int dimension) {
    Arguments parts = {siblings->count};
    for (size_t i = 0; i < siblings->count; i++) parts.items[i] = siblings->nodes[i]->inputs[input];
    if (!graph_has(b->graph, parts.items[0])) return NO_VALUE;
    return build(b, "concat", parts, WITH({"dim", dimension}));
}

static Status emit_joined(const Pass *pass, const Siblings *siblings, ProductNode product) {
    Graph *graph = pass->graph;
    Builder b = {graph, product.origins[0]};
    const int across = product.is_transposed ? 0 : 1;
    product.inputs[PRODUCT_WEIGHT] = join(&b, siblings, PRODUCT_WEIGHT, across);
    product.inputs[PRODUCT_BIAS] = join(&b, siblings, PRODUCT_BIAS, 0);
    TRY(b.status);
    ValueType type = *graph_type(graph, product.result);
    const int last = type.shape.rank > 0 ? type.shape.rank - 1 : 0;
    type.shape.dims[last] = shape_of(&b, product.inputs[PRODUCT_WEIGHT]).dims[across];
    TRY(graph_add_typed_value(graph, "product", type, &product.result));
    for (product.origin_count = 0; product.origin_count < siblings->count; product.origin_count++)
        product.origins[product.origin_count] = siblings->nodes[product.origin_count]->origin;
    TRY(emit_product(graph, &product));
    double end = 0;
    for (size_t i = 0; i < siblings->count; i++) {
        const ValueId own = siblings->nodes[i]->outputs[0];
        const double start = end;
        end += (double)shape_of(&b, own).dims[last];
        const ValueId part = build(&b, "slice", ON(product.result),
                                   WITH({"dim", last}, {"start", start}, {"end", end}));
        TRY(b.status);
        TRY(emit_alias(graph, b.origin, part, own));
        pass->is_done[own] = true;
    }
    return STATUS_OK;
}

// cuBLAS has only the tanh form. That is within 5e-4 of the exact one, as is a rounded FP16 near 1.
static const Node *gelu_after(const Pass *pass, const ProductNode *product) {
    const Product sizes = product_node_sizes(pass->graph, product);
    const bool fits = !pass->is_host && product->precision != PRECISION_FP32 &&
                      sizes.epilogue == EPILOGUE_NONE && datatype_is_half(sizes.datatype) &&
                      sizes.depth > 0 && (sizes.columns | sizes.depth) % 8 == 0 &&
                      has_frozen_weights(pass, product);
    return fits ? gelu_pattern_find(&pass->uses, product->result) : NULL;
}

static Status add_node(const Pass *pass, const Node *node) {
    ProductNode product;
    if (node->outputs[0] != NO_VALUE && pass->is_done[node->outputs[0]]) return STATUS_OK;
    if (!product_node_read(node, &product)) return graph_add_node(pass->graph, node);
    const Siblings *siblings = &pass->siblings[product.inputs[PRODUCT_X]];
    if (siblings->count > 1 && siblings->nodes[0] == node)
        return emit_joined(pass, siblings, product);
    const Node *gelu = gelu_after(pass, &product);
    if (!gelu) return graph_add_node(pass->graph, node);
    product.epilogue = EPILOGUE_GELU;
    product.result = gelu->outputs[0];
    product.origins[product.origin_count++] = gelu->origin;
    pass->is_done[product.result] = true;
    return emit_product(pass->graph, &product);
}

static Status run(Pass *pass, const Graph *source, Kept kept) {
    if (!pass->is_frozen || !pass->is_done || !pass->siblings) return fail_out_of_host_memory();
    TRY(uses_create(&pass->uses, source, kept));
    for (size_t i = 0; i < source->node_count; i++) note_sibling(pass, &source->nodes[i]);
    for (size_t i = 0; i < source->node_count; i++) TRY(add_node(pass, &source->nodes[i]));
    return STATUS_OK;
}

Status graph_join_layers(Graph *graph, const Graph *source, Kept kept, bool is_host) {
    TRY(graph_copy_values(graph, source));
    Pass pass = {graph, .is_frozen = graph_find_frozen(source),
                 .is_done = calloc(source->value_count + 1, sizeof(bool)),
                 .siblings = calloc(source->value_count + 1, sizeof(Siblings)), .is_host = is_host};
    const Status status = run(&pass, source, kept);
    uses_free(&pass.uses);
    free(pass.is_frozen);
    free(pass.is_done);
    free(pass.siblings);
    return status;
}

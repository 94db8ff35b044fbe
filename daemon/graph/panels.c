#include "daemon/graph/panels.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/frozen.h"
#include "daemon/graph/image_nodes.h"
#include "daemon/graph/product_node.h"

#include <math.h>
#include <stdlib.h>

// [panels, depth, channels], as convolution_weight_layout() has it for one tap.
static ValueId packed(Builder *b, ValueId weight, const Product *sizes) {
    const size_t panels = sizes->columns / PANEL_CHANNELS;
    if (sizes->right_transposed)
        return build(b, "permute",
                     ON(view(b, weight, (Shape){3, {panels, PANEL_CHANNELS, sizes->depth}})),
                     WITH({"dims", .dimensions = {3, {0, 2, 1}}}));
    if (panels == 1) return weight;
    return build(b, "permute",
                 ON(view(b, weight, (Shape){3, {sizes->depth, panels, PANEL_CHANNELS}})),
                 WITH({"dims", .dimensions = {3, {1, 0, 2}}}));
}

static Status add_node(Graph *graph, Node node, const bool *is_frozen) {
    ProductNode product;
    if (!product_node_read(&node, &product) || !is_frozen[product.inputs[PRODUCT_WEIGHT]])
        return graph_add_node(graph, &node);
    const Product sizes = product_node_sizes(graph, &product);
    if (sizes.columns % PANEL_CHANNELS != 0 || sizes.epilogue == EPILOGUE_GELU)
        return graph_add_node(graph, &node);
    Builder b = {graph, node.origin};
    const ValueId inputs[CONVOLUTION_INPUTS] = {
        [CONVOLUTION_Y] = NO_VALUE,
        [CONVOLUTION_X] = product.inputs[PRODUCT_X],
        [CONVOLUTION_WEIGHT] = packed(&b, product.inputs[PRODUCT_WEIGHT], &sizes),
        [CONVOLUTION_BIAS] = product.inputs[PRODUCT_BIAS],
        [CONVOLUTION_RESIDUAL] = NO_VALUE};
    TRY(b.status);
    node.inputs = inputs;
    const Slide single = {1, 1, 1, 1, 0, 1};
    return add_convolution(graph, node,
                           &(Convolution){CONVOLVE_FOR_Y,
                                          sizes.datatype,
                                          sizes.rows,
                                          sizes.depth,
                                          sizes.columns,
                                          1,
                                          {single, single},
                                          .clamps = sizes.epilogue == EPILOGUE_RELU,
                                          .highest = INFINITY});
}

Status graph_pack_products(Graph *graph, const Graph *source) {
    TRY(graph_copy_values(graph, source));
    bool *is_frozen = graph_find_frozen(source);
    Status status = is_frozen ? STATUS_OK : fail_out_of_host_memory();
    for (size_t i = 0; status == STATUS_OK && i < source->node_count; i++)
        status = add_node(graph, source->nodes[i], is_frozen);
    free(is_frozen);
    return status;
}

#include "daemon/graph/product_node.h"

enum { IS_TRANSPOSED, TF32, EPILOGUE, ATTRIBUTE_COUNT };

Product product_node_sizes(const Graph *graph, const ProductNode *product) {
    const ValueType *result = graph_type(graph, product->result);
    const size_t columns = length_from_end(graph, product->result, 0);
    return (Product){result->datatype,
                     shape_count(&result->shape) / columns,
                     columns,
                     length_from_end(graph, product->inputs[PRODUCT_X], 0),
                     .right_transposed = product->is_transposed,
                     .epilogue = product->epilogue,
                     .tf32 = product->tf32,
                     .batches = 1};
}

static Product sizes_of(const Graph *graph, const Node *node) {
    ProductNode product;
    product_node_read(node, &product);
    return product_node_sizes(graph, &product);
}

static Status prepare(const Graph *graph, const Node *node, const Backend *backend, size_t *bytes) {
    const Product product = sizes_of(graph, node);
    return backend->prepare_product(backend, &product, bytes);
}

static void launch(const Launch *launch, const Node *node) {
    Product product = sizes_of(launch->graph, node);
    product.left = launch_tensor(launch, node->inputs[PRODUCT_X]).data;
    product.right = launch_tensor(launch, node->inputs[PRODUCT_WEIGHT]).data;
    product.bias = launch_tensor(launch, node->inputs[PRODUCT_BIAS]).data;
    product.result = launch_tensor(launch, node->outputs[0]).data;
    product.scratch = launch->scratch;
    launch->lane->backend->product(launch->lane, &product);
}

static const Operator op = {"product", .prepare = prepare, .launch = launch};

Status emit_product(Graph *graph, const ProductNode *product) {
    Attribute attributes[ATTRIBUTE_COUNT];
    attribute_set(&attributes[IS_TRANSPOSED], IS_TRANSPOSED, PARAMETER_FLAG,
                  product->is_transposed);
    attribute_set(&attributes[TF32], TF32, PARAMETER_FLAG, product->tf32);
    attribute_set(&attributes[EPILOGUE], EPILOGUE, PARAMETER_CHOICE, product->epilogue);
    return graph_add_node(graph,
                          &(Node){&op, product->origins[0], product->inputs, PRODUCT_INPUT_COUNT,
                                  &product->result, 1, attributes, ATTRIBUTE_COUNT,
                                  .precision = product->precision, .origins = product->origins,
                                  .origin_count = product->origin_count});
}

bool product_node_read(const Node *node, ProductNode *product) {
    *product = (ProductNode){0};
    if (node->op != &op) return false;
    memcpy(product->inputs, node->inputs, sizeof product->inputs);
    product->result = node->outputs[0];
    product->precision = node->precision;
    product->is_transposed = node->attributes[IS_TRANSPOSED].flag;
    product->tf32 = node->attributes[TF32].flag;
    product->epilogue = (Epilogue)node->attributes[EPILOGUE].choice;
    for (; product->origin_count < node->origin_count; product->origin_count++)
        product->origins[product->origin_count] = node->origins[product->origin_count];
    return true;
}

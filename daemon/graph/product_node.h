// The node that passes make of a product by a matrix, with its bias and its epilogue.
#pragma once

#include "daemon/graph/operator.h"

enum { PRODUCT_X, PRODUCT_WEIGHT, PRODUCT_BIAS, PRODUCT_INPUT_COUNT };

typedef struct {
    ValueId inputs[PRODUCT_INPUT_COUNT];
    ValueId result;     // which has its type
    bool is_transposed; // the weight is [columns, depth]
    bool tf32;
    Epilogue epilogue;
    Precision precision;
    const char *origins[3];
    size_t origin_count;
} ProductNode;

Status emit_product(Graph *graph, const ProductNode *product);
// False for any other node.
bool product_node_read(const Node *node, ProductNode *product);
// With no memory.
Product product_node_sizes(const Graph *graph, const ProductNode *product);

// Where a file's nodes read the matrices among its weights.
#pragma once

#include "daemon/onnx/blueprint.h"

typedef enum {
    READ_AS_FACTOR,  // by a MatMul or a Gemm, whose other factor is an activation
    READ_AS_TABLE,   // by a Gather of its rows
    READ_AS_OPERAND, // by an Einsum, with an activation
    READ_OTHERWISE,
} ReadKind;

struct MatrixRead {
    size_t weight;
    size_t node;
    size_t input;
    ReadKind kind;
    bool is_transposed; // on the way, or by the Gemm
    // Of the nodes that take a product through its bias and into another shape. Or else `node`.
    size_t last_node;
};

// In the order of the nodes. One that only transposes a matrix, or renames it, hands it on to its
// own readers. Free the list whatever the result.
Status list_matrix_reads(const Blueprint *blueprint, MatrixRead **reads, size_t *count);

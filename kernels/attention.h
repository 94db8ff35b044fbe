// Attention or its gradients, by kernels that never store the scores:
//
//     result = softmax((visible ? scale * query @ key' : fill) + bias) @ value
//
// Each tensor is a stack of matrices with contiguous rows, which may lie anywhere in a larger one.
#pragma once

#include "kernels/backend.h"

enum { STACK_RANK = 3 };

// Strides count elements.
typedef struct {
    void *data;
    size_t strides[STACK_RANK];
    size_t row_stride;
} Stack;

// Which queries get zeros, and not softmax's NaN.
typedef enum {
    ZERO_NONE,
    ZERO_BLIND, // those whose scores are all minus infinity
    ZERO_ANY_NAN,
} Zeroing;

// A query's weights are exp(score - shift) * factor.
enum { SOFTMAX_SHIFT, SOFTMAX_FACTOR, SOFTMAX_SIZE };

// Each lies as the stack does that it is the gradient by. A hidden key's score gets none.
typedef struct {
    void *result; // given
    void *query, *key, *value;
} AttentionGradients;

struct Attention {
    Datatype datatype;
    size_t lengths[STACK_RANK];
    size_t queries;
    size_t keys;
    size_t width; // of a query and a key
    size_t value_width;
    Stack query, key, value, result;
    Stack visible; // optional: BOOL [queries, keys]
    Stack bias;    // optional: the same, of the type that is computed in
    double scale;
    double fill;
    Zeroing zeroing;
    // Optional: [matrices, queries, SOFTMAX_SIZE], of the type that is computed in.
    void *softmaxes;
    bool backward; // the result and the softmaxes are given, and the gradients are wanted
    AttentionGradients gradients;
};

HOST_DEVICE size_t attention_matrices(const Attention *attention) {
    return attention->lengths[0] * attention->lengths[1] * attention->lengths[2];
}

// `total` is the sum of a query's weights, of which the largest is 1.
HOST_DEVICE bool attention_gives_zeros(Zeroing zeroing, float total) {
    return zeroing == ZERO_ANY_NAN ? !(total > 0) : zeroing == ZERO_BLIND && total == 0;
}

// A matrix's position in its stack.
typedef struct {
    unsigned at[STACK_RANK];
    unsigned matrix;
} StackIndex;

HOST_DEVICE StackIndex stack_index(const Attention *attention, unsigned matrix) {
    const unsigned inner = (unsigned)attention->lengths[2];
    const unsigned middle = (unsigned)attention->lengths[1];
    const StackIndex index = {{matrix / inner / middle, matrix / inner % middle, matrix % inner},
                              matrix};
    return index;
}

// A query's place among those of all matrices.
HOST_DEVICE size_t query_number(const Attention *attention, StackIndex index, size_t query) {
    return index.matrix * attention->queries + query;
}

HOST_DEVICE Stack stack_like(Stack stack, void *data) {
    stack.data = data;
    return stack;
}

// The element at which a row begins.
HOST_DEVICE size_t stack_row(const Stack *stack, StackIndex index, size_t row) {
    return index.at[0] * stack->strides[0] + index.at[1] * stack->strides[1] +
           index.at[2] * stack->strides[2] + row * stack->row_stride;
}

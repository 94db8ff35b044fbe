// Work along one dimension of a tensor. A row is the `length` elements that share an outer and an
// inner index; rows are numbered outer * axis.inner + inner.
#pragma once

#include "kernels/tensor.h"

typedef struct {
    bool logarithm;
    Tensor x;
    Axis axis;
    Tensor upstream; // if present, the result is the gradient by x
    Tensor result;
} Softmax;

// cross_entropy and nll_loss. A class index out of range is a fault, at the row's number.
typedef struct {
    bool from_logits; // false: the scores are log-probabilities, and the targets indices
    Tensor scores;
    Axis axis;
    Tensor targets; // an integer for each row, or probabilities shaped and typed as the scores
    Tensor weights; // optional, one for each class
    int64_t ignored_index;
    double smoothing;
    bool reduced;  // false: `loss` has an element for each row
    bool averaged; // by the weights of the targets, or by the number of rows for probabilities
    Tensor loss;
    Tensor gradient; // optional
    Tensor upstream; // optional; shaped and typed as `loss`
    void *scratch;
} ClassLoss;

// Room for each row's term, and for the divisor after them.
static inline size_t class_loss_scratch(Axis axis) {
    return (axis.outer * axis.inner + 1) * sizeof(double);
}

// Generalised advantage estimation over [steps, environments].
typedef struct {
    Tensor rewards;
    Tensor values;
    Tensor next_values;
    Tensor terminated; // of any type; what is not zero is set
    Tensor truncated;  // optional
    double gamma;
    double lambda;
    Tensor advantages;
    Tensor returns;
} Advantages;

// result[k] is the (k + 1) / (count + 1) quantile of the elements of x that are not NaN.
typedef struct {
    Tensor x; // of any float or integer type
    Tensor result;
    void *scratch;
} Quantiles;

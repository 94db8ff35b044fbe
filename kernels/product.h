// A matrix product, mostly by the device's BLAS library.
#pragma once

#include "kernels/tensor.h"

// What a product's result goes through.
typedef enum {
    EPILOGUE_NONE,
    EPILOGUE_RELU, // on a GPU, only if the product is small
    EPILOGUE_GELU, // its tanh form; only on a GPU, for a half type
} Epilogue;

// result[rows, columns] = left[rows, depth] * right[depth, columns] + bias[columns]
typedef struct {
    Datatype datatype;
    size_t rows;
    size_t columns;
    size_t depth;
    const void *left;
    const void *right;
    const void *bias; // optional
    void *result;
    void *row_sums; // optional, if left is transposed: the sum of each of its rows
    void *scratch;
    Epilogue epilogue;
    bool left_transposed; // it is stored as [depth, rows]
    bool right_transposed;
    bool tf32; // FP32 factors may be rounded to ten bits
    // Without a bias or row sums, there may be several, whose matrices lie end to end.
    size_t batches;
    bool left_is_shared; // one matrix serves them all
    bool right_is_shared;
} Product;

// The products from `first` on, and `count` of them at most.
Product product_batches(const Product *product, size_t first, size_t count);

// For a back end whose kernel for the product does not give the row sums too.
void product_sum_rows(Lane *lane, const Product *product);

enum { SMALL_PRODUCT_SIDE = 16 };

static inline size_t product_squares(const Product *product) {
    return divide_up(product->rows, SMALL_PRODUCT_SIDE) *
           divide_up(product->columns, SMALL_PRODUCT_SIDE);
}

// Whether a GPU takes it by a kernel of our own.
static inline bool product_is_small(const Product *product) {
    enum { MOST_SQUARES = 256, MOST_DEPTH = 512 };
    return product->datatype == DATATYPE_FP32 && product->batches == 1 &&
           product->depth <= MOST_DEPTH && product_squares(product) > 0 &&
           product_squares(product) <= MOST_SQUARES;
}

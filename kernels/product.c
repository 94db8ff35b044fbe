#include "kernels/backend.h"

void product_sum_rows(Lane *lane, const Product *product) {
    if (!product->row_sums) return;
    const Tensor left = {(void *)product->left, product->datatype,
                         shape_vector(product->depth * product->rows)};
    const Tensor sums = {product->row_sums, product->datatype, shape_vector(product->rows)};
    lane->backend->sum_axis(lane, &left, (Axis){1, product->depth, product->rows}, &sums, 1);
}

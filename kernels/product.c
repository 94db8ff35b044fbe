#include "kernels/backend.h"

void product_sum_rows(Lane *lane, const Product *product) {
    if (!product->row_sums) return;
    const Tensor left = {(void *)product->left, product->datatype,
                         shape_vector(product->depth * product->rows)};
    const Tensor sums = {product->row_sums, product->datatype, shape_vector(product->rows)};
    lane->backend->sum_axis(lane, &left, (Axis){1, product->depth, product->rows}, &sums, 1);
}

Product product_batches(const Product *product, size_t first, size_t count) {
    Product part = *product;
    const size_t skipped = first * datatype_size(part.datatype);
    part.batches = min_size(count, part.batches - first);
    if (first == 0) return part;
    if (!part.left_is_shared)
        part.left = (const char *)part.left + skipped * part.rows * part.depth;
    if (!part.right_is_shared)
        part.right = (const char *)part.right + skipped * part.depth * part.columns;
    part.result = (char *)part.result + skipped * part.rows * part.columns;
    return part;
}

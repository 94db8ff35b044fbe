// FP32 products that are over in microseconds, where cuBLAS's kernels spend longer starting than
// multiplying. A block takes one square of the result, with a thread for each element.
#include "kernels/cuda/reduce.cuh"

namespace {

constexpr unsigned SIDE = SMALL_PRODUCT_SIDE;
constexpr unsigned SPAN = BLOCK; // of the depth, which a block holds at a time
// Padded, so that neighbouring lines start in different banks.
constexpr unsigned PITCH = SPAN + 4;

static_assert(SIDE * SIDE == BLOCK);

// SIDE rows of the left factor or columns of the right, over one span. What lies outside is zero.
struct Panel {
    float elements[SIDE];
    bool runs_in_depth; // neighbours in memory are neighbours in depth

    DEVICE_MEMBER unsigned line(unsigned i) const {
        return runs_in_depth ? i : threadIdx.x % SIDE;
    }

    DEVICE_MEMBER unsigned place(unsigned i) const {
        return runs_in_depth ? threadIdx.x : i * SIDE + threadIdx.x / SIDE;
    }

    DEVICE_MEMBER void load(const void *data, unsigned first_line, unsigned lines, unsigned start,
                            unsigned depth) {
#pragma unroll
        for (unsigned i = 0; i < SIDE; i++) {
            const unsigned n = first_line + line(i);
            const unsigned k = start + place(i);
            const unsigned index = runs_in_depth ? n * depth + k : k * lines + n;
            elements[i] = n < lines && k < depth ? static_cast<const float *>(data)[index] : 0;
        }
    }

    DEVICE_MEMBER void share(float (*shared)[PITCH]) const {
#pragma unroll
        for (unsigned i = 0; i < SIDE; i++) shared[line(i)][place(i)] = elements[i];
    }
};

DEVICE void add_products(float4 *sums, const float *left, const float *right, unsigned length) {
#pragma unroll 8
    for (unsigned k = 0; k < length; k += 4) {
        const float4 a = *reinterpret_cast<const float4 *>(left + k);
        const float4 b = *reinterpret_cast<const float4 *>(right + k);
        *sums = {fmaf(a.x, b.x, sums->x), fmaf(a.y, b.y, sums->y), fmaf(a.z, b.z, sums->z),
                 fmaf(a.w, b.w, sums->w)};
    }
}

__global__ __launch_bounds__(BLOCK) void multiply_squares(const Product product) {
    await_earlier_kernels();
    alignas(16) __shared__ float left[SIDE][PITCH];
    alignas(16) __shared__ float right[SIDE][PITCH];
    const auto rows = static_cast<unsigned>(product.rows);
    const auto columns = static_cast<unsigned>(product.columns);
    const auto depth = static_cast<unsigned>(product.depth);
    const unsigned across = (columns + SIDE - 1) / SIDE;
    const unsigned top = blockIdx.x / across * SIDE;
    const unsigned edge = blockIdx.x % across * SIDE;
    const unsigned row = threadIdx.x / SIDE;
    const unsigned column = threadIdx.x % SIDE;
    const bool exists = top + row < rows && edge + column < columns;
    const bool sums_rows = product.row_sums && edge == 0;
    const float bias =
        exists && product.bias ? static_cast<const float *>(product.bias)[edge + column] : 0;

    float4 sums = {};
    double row_sum = 0;
    for (unsigned start = 0; start < depth; start += SPAN) {
        // Every load is issued before any is used.
        Panel of_left = {{}, !product.left_transposed};
        Panel of_right = {{}, product.right_transposed};
        of_left.load(product.left, top, rows, start, depth);
        of_right.load(product.right, edge, columns, start, depth);
        if (start > 0) __syncthreads();
        of_left.share(left);
        of_right.share(right);
        __syncthreads();
        const unsigned length = min(depth - start, SPAN);
        add_products(&sums, left[row], right[column], length);
        for (unsigned k = column; sums_rows && k < length; k += SIDE)
            row_sum += static_cast<double>(left[row][k]);
    }
    const float result = (sums.x + sums.y) + (sums.z + sums.w) + bias;
    if (exists)
        static_cast<float *>(product.result)[(top + row) * columns + edge + column] =
            product.epilogue == EPILOGUE_RELU && result < 0 ? 0 : result;
    if (!sums_rows) return;
    row_sum = warp_sum(row_sum, SIDE);
    if (exists && column == 0)
        static_cast<float *>(product.row_sums)[top + row] = static_cast<float>(row_sum);
}

} // namespace

void cuda_small_product(Lane *lane, const Product *product) {
    cuda_launch(lane, multiply_squares, {product_squares(product)}, *product);
}

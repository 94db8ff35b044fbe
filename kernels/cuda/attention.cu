// Attention in true FP32, for whatever tensor cores do not take.
#include "kernels/cuda/attention.cuh"
#include "kernels/math/scalar.h"

namespace {

// A thread has ROWS queries, and every LANES-th key or column.
constexpr unsigned LANES = 16;
constexpr int ROWS = TILE * LANES / BLOCK;
constexpr int KEYS = TILE / LANES;

// Rows that are an odd number of 16 bytes apart fall in different banks.
constexpr unsigned pitch_for(unsigned width) {
    return width + 4;
}

constexpr size_t shared_bytes_for(unsigned width) {
    return size_t{TILE} * (2 * pitch_for(width) + pitch_for(TILE)) * sizeof(float);
}

template <unsigned WIDTH>
struct Tile {
    float rows[TILE][pitch_for(WIDTH)];

    // What lies outside the matrix is zero.
    DEVICE_MEMBER void load(const Attention &attention, const Stack &stack, StackIndex index,
                            size_t first_row, size_t row_count, size_t width) {
        const size_t start = stack_row(&stack, index, first_row);
        __syncthreads();
#pragma unroll 4
        for (unsigned i = threadIdx.x; i < TILE * WIDTH; i += BLOCK) {
            const unsigned row = i / WIDTH;
            const unsigned column = i % WIDTH;
            const bool exists = first_row + row < row_count && column < width;
            rows[row][column] = exists ? load_float(stack.data, attention.datatype,
                                                    start + row * stack.row_stride + column)
                                       : 0;
        }
        __syncthreads();
    }

    DEVICE_MEMBER float4 four(unsigned row, unsigned column) const {
        return *reinterpret_cast<const float4 *>(&rows[row][column]);
    }
};

template <unsigned WIDTH>
struct Tiles {
    Tile<WIDTH> queries;
    Tile<WIDTH> keys; // and then their values
    Tile<TILE> weights;
};

DEVICE float add_products(float sum, float4 a, float4 b) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

DEVICE unsigned own_row(int i) {
    return threadIdx.x / LANES * ROWS + static_cast<unsigned>(i);
}

DEVICE unsigned own_column(int j) {
    return threadIdx.x % LANES + static_cast<unsigned>(j) * LANES;
}

template <unsigned WIDTH>
DEVICE void multiply_keys(const Tiles<WIDTH> &tiles, float (&scores)[ROWS][KEYS]) {
#pragma unroll 4
    for (unsigned at = 0; at < WIDTH; at += 4) {
#pragma unroll
        for (int j = 0; j < KEYS; j++) {
            const float4 key = tiles.keys.four(own_column(j), at);
#pragma unroll
            for (int i = 0; i < ROWS; i++)
                scores[i][j] = add_products(scores[i][j], tiles.queries.four(own_row(i), at), key);
        }
    }
}

template <unsigned WIDTH, int COLUMNS>
DEVICE void add_values(const Tiles<WIDTH> &tiles, float (&sums)[ROWS][COLUMNS]) {
    const auto &values = tiles.keys.rows;
#pragma unroll 2
    for (unsigned key = 0; key < TILE; key += 4) {
#pragma unroll
        for (int j = 0; j < COLUMNS; j++) {
            const unsigned at = own_column(j);
            const float4 column = {values[key][at], values[key + 1][at], values[key + 2][at],
                                   values[key + 3][at]};
#pragma unroll
            for (int i = 0; i < ROWS; i++)
                sums[i][j] = add_products(sums[i][j], tiles.weights.four(own_row(i), key), column);
        }
    }
}

DEVICE float masked(const Attention &attention, StackIndex index, size_t query, size_t key,
                    float product) {
    if (query >= attention.queries || key >= attention.keys) return -INFINITY;
    const auto *visible = static_cast<const uint8_t *>(attention.visible.data);
    const auto *bias = static_cast<const float *>(attention.bias.data);
    const bool is_hidden = visible && !visible[stack_row(&attention.visible, index, query) + key];
    const float score = is_hidden ? static_cast<float>(attention.fill)
                                  : product * static_cast<float>(attention.scale);
    return bias ? score + bias[stack_row(&attention.bias, index, query) + key] : score;
}

template <unsigned WIDTH>
__global__ void __launch_bounds__(BLOCK) attend(const Attention attention) {
    await_earlier_kernels();
    constexpr int COLUMNS = WIDTH / LANES;
    extern __shared__ float4 shared[];
    auto &tiles = *reinterpret_cast<Tiles<WIDTH> *>(shared);
    const auto [index, first_query] = share_of_block(attention, TILE);
    tiles.queries.load(attention, attention.query, index, first_query, attention.queries,
                       attention.width);
    RunningSoftmax<LANES> softmaxes[ROWS];
    float sums[ROWS][COLUMNS] = {};
    for (size_t first = 0; first < attention.keys; first += TILE) {
        tiles.keys.load(attention, attention.key, index, first, attention.keys, attention.width);
        float scores[ROWS][KEYS] = {};
        multiply_keys(tiles, scores);
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
#pragma unroll
            for (int j = 0; j < KEYS; j++)
                scores[i][j] = masked(attention, index, first_query + own_row(i),
                                      first + own_column(j), scores[i][j]);
            const float factor = softmaxes[i].weigh(scores[i]);
#pragma unroll
            for (int j = 0; j < KEYS; j++)
                tiles.weights.rows[own_row(i)][own_column(j)] = scores[i][j];
#pragma unroll
            for (float &sum : sums[i]) sum *= factor;
        }
        tiles.keys.load(attention, attention.value, index, first, attention.keys,
                        attention.value_width);
        add_values(tiles, sums);
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const size_t query = first_query + own_row(i);
        softmaxes[i].normalize(sums[i], attention, index, query);
#pragma unroll
        for (int j = 0; j < COLUMNS; j++)
            if (query < attention.queries && own_column(j) < attention.value_width)
                store_float(attention.result.data, attention.datatype,
                            stack_row(&attention.result, index, query) + own_column(j), sums[i][j]);
    }
}

} // namespace

bool cuda_can_attend(const Backend *backend, const Attention *attention) {
    const CudaBackend *cuda = cuda_of(const_cast<Backend *>(backend));
    return attention->datatype != DATATYPE_FP64 &&
           max_size(attention->width, attention->value_width) <= WIDEST_HEAD &&
           attention_blocks(*attention, TILE) <= MAX_GRID &&
           shared_bytes_for(padded_width(*attention)) <= cuda->shared_bytes &&
           (!attention->backward || cuda_can_pull_back_attention(cuda, *attention));
}

void cuda_attention(Lane *lane, const Attention *attention) {
    if (attention->backward) {
        cuda_pull_back_attention(lane, *attention);
        return;
    }
    if (cuda_attend_by_tensor_cores(lane, *attention)) return;
    const unsigned width = padded_width(*attention);
    const auto wider = width == 64 ? attend<64> : attend<WIDEST_HEAD>;
    cuda_launch(lane, width == 32 ? attend<32> : wider,
                {attention_blocks(*attention, TILE), BLOCK, shared_bytes_for(width)}, *attention);
}

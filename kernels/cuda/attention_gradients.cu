// Attention's gradients for half types, with no atomics. A block owns TILE queries, or TILE keys
// and their values. It goes through the other side a tile at a time, and computes the weights
// again.
#include "kernels/cuda/attention_tiles.cuh"

namespace {

constexpr unsigned WARPS = TILE / WARP_ROWS;

enum Side : uint8_t { QUERIES, KEYS };

// Queries with the gradients by their results, or keys with their values.
template <unsigned WIDTH>
struct Pair {
    Tile<WIDTH> scored;
    Tile<WIDTH> valued;
};

// What is known of a query. One that does not exist has zeros.
struct alignas(16) QuerySoftmax {
    float shift, factor;
    float mean; // of the gradients by its weights, under those weights
};

template <unsigned WIDTH>
struct Turn {
    Pair<WIDTH> other;
    uint8_t visible[TILE][TILE + 16]; // by query and key
    QuerySoftmax softmaxes[TILE];     // of the others, or in the first turn of a block's own
};

template <unsigned WIDTH>
struct Tiles {
    Pair<WIDTH> own; // and at last its gradients
    Turn<WIDTH> turns[2];
};

#if __CUDA_ARCH__ >= 800
// Only data in a client's shared memory can be unaligned.
template <unsigned PITCH>
DEVICE void fetch(uint16_t (&tile)[TILE][PITCH], const Rows &from) {
    const auto *start = static_cast<const uint16_t *>(from.stack.data) +
                        stack_row(&from.stack, from.index, from.first);
    visit_packs<WARPS, TILE, PITCH - PACK>(
        static_cast<unsigned>(from.count) - from.first, from.width,
        [&](unsigned row, unsigned column, bool exists) {
            const uint16_t *pack = start + row * from.stack.row_stride + column;
            if (is_pack_aligned(start))
                fetch_pack(&tile[row][column], pack, exists);
            else
                *reinterpret_cast<uint4 *>(&tile[row][column]) =
                    load_elements<uint16_t>(pack, 0, exists ? PACK : 0, 0);
        });
}

template <Datatype TYPE, unsigned WIDTH, Side OWN>
struct Block {
    static constexpr int STEPS = WIDTH / 16;
    static constexpr Side OTHER = OWN == QUERIES ? KEYS : QUERIES;

    const Attention &attention;
    StackIndex index;
    unsigned first_own;
    uint32_t scored[STEPS][4];
    uint32_t valued[STEPS][4];
    QuerySoftmax softmaxes[2]; // if it owns queries
    float by_scored[2][WIDTH / 4];
    float by_valued[2][WIDTH / 4]; // if it owns keys

    DEVICE size_t length_of(const Attention &attention, Side side) {
        return side == QUERIES ? attention.queries : attention.keys;
    }

    DEVICE unsigned first_row() {
        return threadIdx.x / WARP * WARP_ROWS;
    }

    DEVICE unsigned own_row(int row) {
        return first_row() + threadIdx.x % WARP / 4 + 8 * row;
    }

    DEVICE unsigned own_column(int column) {
        return threadIdx.x % 4 * 2 + column / 2 * 8 + column % 2;
    }

    DEVICE_MEMBER void fetch_pair(Pair<WIDTH> &pair, Side side, unsigned first) const {
        const size_t count = length_of(attention, side);
        const Stack valued = side == QUERIES
                                 ? stack_like(attention.result, attention.gradients.result)
                                 : attention.value;
        fetch(pair.scored, {side == QUERIES ? attention.query : attention.key, index, first, count,
                            attention.width});
        fetch(pair.valued, {valued, index, first, count, attention.value_width});
    }

    // Two neighbouring threads take each of the tile's queries. The mean is a query's result times
    // the gradient by that.
    DEVICE_MEMBER QuerySoftmax recall(unsigned first) const {
        const unsigned query = first + threadIdx.x / 2;
        const bool exists = query < attention.queries;
        const size_t row = stack_row(&attention.result, index, query);
        const float2 kept = exists
                                ? static_cast<const float2 *>(
                                      attention.softmaxes)[query_number(&attention, index, query)]
                                : float2{};
        Pack<TYPE> results[STEPS] = {};
        Pack<TYPE> upstream[STEPS] = {};
#pragma unroll
        for (unsigned step = 0; step < STEPS; step++) {
            const unsigned column = (2 * step + threadIdx.x % 2) * PACK;
            if (!exists || column >= attention.value_width) continue;
            results[step].load(attention.result.data, row + column);
            if (is_pack_aligned(attention.gradients.result))
                upstream[step].load(attention.gradients.result, row + column);
            else
                upstream[step].load_part(attention.gradients.result, row + column, 0, PACK);
        }
        float mean = 0;
#pragma unroll
        for (unsigned i = 0; i < STEPS * PACK; i++)
            mean += results[i / PACK][i % PACK] * upstream[i / PACK][i % PACK];
        return {kept.x, kept.y, mean + __shfl_xor_sync(ALL_LANES, mean, 1)};
    }

    // Returns whether the thread found a key that is visible.
    DEVICE_MEMBER bool load_mask(Turn<WIDTH> &turn, unsigned first_query,
                                 unsigned first_key) const {
        const auto *flags = static_cast<const uint8_t *>(attention.visible.data);
        bool sees_any = false;
#pragma unroll
        for (unsigned pass = 0; pass < TILE * TILE / 16 / (WARPS * WARP); pass++) {
            const unsigned at = threadIdx.x + pass * WARPS * WARP;
            const unsigned query = first_query + at / 4;
            const unsigned key = first_key + at % 4 * 16;
            const int count =
                query < attention.queries ? elements_before(attention.keys, key, 16) : 0;
            const auto ones = [&](int first) {
                return __funnelshift_lc(0x01010101U, 0, 8 * max(count - first, 0));
            };
            const uint4 seen =
                flags
                    ? load_visible(flags + stack_row(&attention.visible, index, query) + key, count)
                    : uint4{ones(0), ones(4), ones(8), ones(12)};
            *reinterpret_cast<uint4 *>(&turn.visible[at / 4][at % 4 * 16]) = seen;
            sees_any |= (seen.x | seen.y | seen.z | seen.w) != 0;
        }
        return sees_any;
    }

    // Begins to fill it. Returns whether the thread found that the tile adds to any gradient.
    DEVICE_MEMBER bool fetch_turn(Turn<WIDTH> &turn, unsigned first) const {
        const bool exists = first < length_of(attention, OTHER);
        if (exists) fetch_pair(turn.other, OTHER, first);
        asm volatile("cp.async.commit_group;" ::: "memory");
        if (!exists) return false;
        if (OWN == QUERIES) return load_mask(turn, first_own, first);
        const QuerySoftmax softmax = recall(first);
        const bool sees_any = load_mask(turn, first, first_own);
        if (threadIdx.x % 2 == 0) turn.softmaxes[threadIdx.x / 2] = softmax;
        // A query that sees no key at all may give the hidden ones weight.
        return sees_any || attention.bias.data ||
               !(static_cast<float>(attention.fill) - softmax.shift < -200);
    }

    DEVICE_MEMBER float bias_at(size_t query, size_t key) const {
        if (query >= attention.queries || key >= attention.keys) return 0;
        return static_cast<const float *>(
            attention.bias.data)[stack_row(&attention.bias, index, query) + key];
    }

    // The 16 others from `start` on, of the tile that begins at `first`.
    template <bool HAS_BIAS>
    DEVICE_MEMBER void take_group(const Turn<WIDTH> &turn, unsigned first, unsigned start) {
        float weights[2][4] = {};
        float slopes[2][4] = {};
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            add_products<TYPE>(weights, 0, scored[step], &turn.other.scored[start], step);
            add_products<TYPE>(slopes, 0, valued[step], &turn.other.valued[start], step);
        }
        const auto scale = static_cast<float>(attention.scale);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int row = i % 2;
            const unsigned own = own_row(row);
            const unsigned other = start + own_column(i / 2);
            const QuerySoftmax softmax = OWN == QUERIES ? softmaxes[row] : turn.softmaxes[other];
            const bool is_seen =
                (OWN == QUERIES ? turn.visible[own][other] : turn.visible[other][own]) != 0;
            float &weight = weights[row][i / 2];
            float &slope = slopes[row][i / 2];
            // Rounded as the result's kernel did, or a vast score would not cancel its shift.
            weight = is_seen ? __fmul_rn(weight, scale) : static_cast<float>(attention.fill);
            if (HAS_BIAS)
                weight += OWN == QUERIES ? bias_at(first_own + own, first + other)
                                         : bias_at(first + other, first_own + own);
            weight = decay(weight - softmax.shift) * softmax.factor;
            slope = is_seen ? weight * (slope - softmax.mean) * scale : 0;
        }
        add_weighted<TYPE>(by_scored, slopes[0], slopes[1], &turn.other.scored[start]);
        if (OWN == KEYS)
            add_weighted<TYPE>(by_valued, weights[0], weights[1], &turn.other.valued[start]);
    }

    DEVICE_MEMBER void take(const Turn<WIDTH> &turn, unsigned first) {
        if (attention.bias.data) {
#pragma unroll 1
            for (unsigned start = 0; start < TILE; start += 16)
                take_group<true>(turn, first, start);
            return;
        }
#pragma unroll 2
        for (unsigned start = 0; start < TILE; start += 16) take_group<false>(turn, first, start);
    }

    DEVICE_MEMBER void store(Pair<WIDTH> &pair) const {
        const AttentionGradients &gradients = attention.gradients;
        const unsigned first = first_own + first_row();
        const size_t count = length_of(attention, OWN);
        const Stack scored = OWN == QUERIES ? stack_like(attention.query, gradients.query)
                                            : stack_like(attention.key, gradients.key);
        store_rows<TYPE>({scored, index, first, count, attention.width}, by_scored,
                         &pair.scored[first_row()]);
        if (OWN == KEYS)
            store_rows<TYPE>({stack_like(attention.value, gradients.value), index, first, count,
                              attention.value_width},
                             by_valued, &pair.valued[first_row()]);
    }

    DEVICE_MEMBER void run(Tiles<WIDTH> &tiles) {
        fetch_pair(tiles.own, OWN, first_own);
        if (OWN == QUERIES) {
            const QuerySoftmax softmax = recall(first_own);
            if (threadIdx.x % 2 == 0) tiles.turns->softmaxes[threadIdx.x / 2] = softmax;
        }
        bool counts = fetch_turn(tiles.turns[0], 0);
        for (unsigned first = 0; first < length_of(attention, OTHER); first += TILE) {
            const unsigned turn = first / TILE % 2;
            const bool next_counts = fetch_turn(tiles.turns[1 - turn], first + TILE);
            asm volatile("cp.async.wait_group 1;" ::: "memory");
            const bool has_work = __syncthreads_or(counts);
            if (first == 0) {
                load_rows(scored, &tiles.own.scored[first_row()]);
                load_rows(valued, &tiles.own.valued[first_row()]);
#pragma unroll
                for (int row = 0; OWN == QUERIES && row < 2; row++)
                    softmaxes[row] = tiles.turns->softmaxes[own_row(row)];
            }
            if (has_work) take(tiles.turns[turn], first);
            counts = next_counts;
            if (first + 2 * TILE < length_of(attention, OTHER)) __syncthreads();
        }
        __syncwarp();
        store(tiles.own);
    }
};
#endif

HOST_DEVICE size_t blocks_per_matrix(const Attention &attention) {
    return divide_up(attention.keys, TILE) + divide_up(attention.queries, TILE);
}

template <Datatype TYPE, unsigned WIDTH>
__global__ void __launch_bounds__(WARPS *WARP, WIDTH == 32   ? 5
                                               : WIDTH == 64 ? 3
                                                             : 1)
    pull_back([[maybe_unused]] const __grid_constant__ Attention attention) {
    await_earlier_kernels();
#if __CUDA_ARCH__ >= 800
    extern __shared__ float4 shared[];
    auto &tiles = *reinterpret_cast<Tiles<WIDTH> *>(shared);
    const auto parts = static_cast<unsigned>(blocks_per_matrix(attention));
    const auto key_parts = static_cast<unsigned>(divide_up(attention.keys, TILE));
    const StackIndex index = stack_index(&attention, blockIdx.x / parts);
    const unsigned part = blockIdx.x % parts;
    if (part < key_parts)
        Block<TYPE, WIDTH, KEYS>{attention, index, part * TILE}.run(tiles);
    else
        Block<TYPE, WIDTH, QUERIES>{attention, index, (part - key_parts) * TILE}.run(tiles);
#endif
}

size_t block_count(const Attention &attention) {
    return attention_matrices(&attention) * blocks_per_matrix(attention);
}

template <unsigned WIDTH>
void launch(Lane *lane, const Attention &attention) {
    cuda_launch(lane,
                attention.datatype == DATATYPE_FP16 ? pull_back<DATATYPE_FP16, WIDTH>
                                                    : pull_back<DATATYPE_BF16, WIDTH>,
                {block_count(attention), WARPS * WARP, sizeof(Tiles<WIDTH>)}, attention);
}

} // namespace

bool cuda_can_pull_back_attention(const CudaBackend *cuda, const Attention &attention) {
    const size_t shared_bytes =
        padded_width(attention) <= 64 ? sizeof(Tiles<64>) : sizeof(Tiles<WIDEST_HEAD>);
    return datatype_is_half(attention.datatype) && cuda->has_async_copies &&
           (attention.width | attention.value_width) % PACK == 0 &&
           block_count(attention) <= MAX_GRID && shared_bytes <= cuda->shared_bytes;
}

void cuda_pull_back_attention(Lane *lane, const Attention &attention) {
    const unsigned width = padded_width(attention);
    const auto wider = width == 64 ? launch<64> : launch<WIDEST_HEAD>;
    (width == 32 ? launch<32> : wider)(lane, attention);
}

// Attention of half types on tensor cores, from sm_80 on. Each warp has 16 queries, and the next
// keys and values arrive in shared memory while it works on these.
//
// Keys are stored in such an order that a thread's columns are the 16 keys from 16t on, so it reads
// its part of a mask in one piece.
#include "kernels/cuda/attention_tiles.cuh"

namespace {

template <unsigned WIDTH, unsigned WARPS>
struct Tiles {
    uint16_t queries[WARPS * WARP_ROWS][WIDTH + PACK]; // and at last the results
    Tile<WIDTH> keys[2];
    Tile<WIDTH> values[2];
};

#if __CUDA_ARCH__ >= 800
constexpr int OWN_KEYS = TILE / 4;

DEVICE unsigned row_of_key(unsigned key) {
    return key % 16 / 2 * 8 + key / 16 * 2 + key % 2;
}

template <unsigned WARPS, bool ARE_KEYS, unsigned ROWS, unsigned PITCH>
DEVICE void fetch(uint16_t (&tile)[ROWS][PITCH], const Stack &stack, StackIndex index,
                  unsigned first_row, size_t row_count, size_t width) {
    const auto stride = static_cast<unsigned>(stack.row_stride);
    const auto *start =
        static_cast<const uint16_t *>(stack.data) + stack_row(&stack, index, first_row);
    visit_packs<WARPS, ROWS, PITCH - PACK>(static_cast<unsigned>(row_count) - first_row, width,
                                           [&](unsigned row, unsigned column, bool exists) {
                                               fetch_pack(
                                                   &tile[ARE_KEYS ? row_of_key(row) : row][column],
                                                   start + (row * stride + column), exists);
                                           });
}

template <unsigned WIDTH, unsigned WARPS>
DEVICE void fetch_keys(Tiles<WIDTH, WARPS> &tiles, const Attention &attention, StackIndex index,
                       unsigned first) {
    const unsigned turn = first / TILE % 2;
    if (first < attention.keys) {
        fetch<WARPS, true>(tiles.keys[turn], attention.key, index, first, attention.keys,
                           attention.width);
        fetch<WARPS, true>(tiles.values[turn], attention.value, index, first, attention.keys,
                           attention.value_width);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// The thread's part of one row of each mask, for a tile.
struct Masks {
    const uint8_t *visible;
    const float *bias;
};

DEVICE void hide(float (&scores)[OWN_KEYS], uint4 visible, float fill) {
    if ((visible.x & visible.y & visible.z & visible.w) == 0x01010101) return;
    const uint32_t words[] = {visible.x, visible.y, visible.z, visible.w};
#pragma unroll
    for (int i = 0; i < OWN_KEYS; i++)
        scores[i] = (words[i / 4] & 0xFFU << i % 4 * 8) != 0 ? scores[i] : fill;
}

DEVICE void add_bias(float (&scores)[OWN_KEYS], const float *bias, int count) {
#pragma unroll
    for (int at = 0; at < OWN_KEYS; at += 4) {
        Pack<DATATYPE_FP32> pack;
        if (count >= at + 4 && is_pack_aligned(bias))
            pack.load(bias, at);
        else
            pack.load_part(bias, at, 0, count - at);
#pragma unroll
        for (int i = 0; i < 4; i++) scores[at + i] += pack[i];
    }
}

template <Datatype TYPE, unsigned WIDTH>
struct Warp {
    static constexpr int STEPS = WIDTH / 16;

    const Attention &attention;
    unsigned lane;
    uint32_t queries[STEPS][4];
    Masks masks[2];
    RunningSoftmax<4> softmaxes[2];
    float sums[2][WIDTH / 4];

    DEVICE_MEMBER void find_masks(StackIndex index, unsigned first_query) {
#pragma unroll
        for (unsigned row = 0; row < 2; row++) {
            const size_t query = min_size(first_query + lane / 4 + 8 * row, attention.queries - 1);
            masks[row] = {static_cast<const uint8_t *>(attention.visible.data) +
                              stack_row(&attention.visible, index, query),
                          static_cast<const float *>(attention.bias.data) +
                              stack_row(&attention.bias, index, query)};
        }
    }

    DEVICE_MEMBER void multiply_keys(const Tile<WIDTH> &keys, float (&scores)[2][OWN_KEYS]) const {
#pragma unroll
        for (int i = 0; i < OWN_KEYS; i++) scores[0][i] = scores[1][i] = 0;
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
#pragma unroll
            for (int group = 0; group < 4; group++)
                add_products<TYPE>(scores, 4 * group, queries[step], &keys[group * 16], step);
        }
    }

    DEVICE_MEMBER void add_values(const Tile<WIDTH> &values, const float (&weights)[2][OWN_KEYS]) {
#pragma unroll
        for (int group = 0; group < 4; group++)
            add_weighted<TYPE>(sums, &weights[0][4 * group], &weights[1][4 * group],
                               &values[group * 16]);
    }

    // Whether every weight of the tile is certain to be 0, as beyond a causal mask's edge.
    DEVICE_MEMBER bool sees_nothing(const uint4 (&visible)[2]) const {
        const auto fill = static_cast<float>(attention.fill);
        bool is_blank = !attention.bias.data;
#pragma unroll
        for (int row = 0; row < 2; row++)
            is_blank &= (visible[row].x | visible[row].y | visible[row].z | visible[row].w) == 0 &&
                        fill - softmaxes[row].peak < -200;
        return __all_sync(ALL_LANES, is_blank);
    }

    DEVICE_MEMBER void take(const Tile<WIDTH> &keys, const Tile<WIDTH> &values, unsigned first) {
        const unsigned own = first + lane % 4 * OWN_KEYS;
        const int count = elements_before(attention.keys, own, OWN_KEYS);
        uint4 visible[2] = {};
        if (attention.visible.data) {
#pragma unroll
            for (int row = 0; row < 2; row++)
                visible[row] = load_visible(masks[row].visible + own, count);
            if (first > 0 && sees_nothing(visible)) return;
        }
        float scores[2][OWN_KEYS];
        multiply_keys(keys, scores);
#pragma unroll
        for (int row = 0; row < 2; row++) {
#pragma unroll
            for (float &score : scores[row]) score *= static_cast<float>(attention.scale);
            if (attention.visible.data)
                hide(scores[row], visible[row], static_cast<float>(attention.fill));
            if (attention.bias.data) add_bias(scores[row], masks[row].bias + own, count);
        }
        if (first + TILE > attention.keys) {
            __syncwarp(); // or the compiler would select in every tile
#pragma unroll
            for (int i = 0; i < 2 * OWN_KEYS; i++)
                scores[i % 2][i / 2] = i / 2 < count ? scores[i % 2][i / 2] : -INFINITY;
        }
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const float factor = softmaxes[row].weigh(scores[row]);
#pragma unroll
            for (float &sum : sums[row]) sum *= factor;
        }
        add_values(values, scores);
    }

    DEVICE_MEMBER void store(uint16_t (*rows)[WIDTH + PACK], StackIndex index,
                             unsigned first_query) {
#pragma unroll
        for (unsigned row = 0; row < 2; row++)
            softmaxes[row].normalize(sums[row], attention, index, first_query + lane / 4 + 8 * row);
        store_rows<TYPE>(
            {attention.result, index, first_query, attention.queries, attention.value_width}, sums,
            rows);
    }
};
#endif

template <Datatype TYPE, unsigned WIDTH, unsigned WARPS>
__global__ void __launch_bounds__(WARPS *WARP, (WIDTH <= 64 ? 16 : 8) / WARPS)
    attend([[maybe_unused]] const __grid_constant__ Attention attention) {
    await_earlier_kernels();
#if __CUDA_ARCH__ >= 800
    extern __shared__ float4 shared[];
    auto &tiles = *reinterpret_cast<Tiles<WIDTH, WARPS> *>(shared);
    const auto [index, first_query] = share_of_block(attention, WARPS * WARP_ROWS);
    const unsigned first_row = threadIdx.x / WARP * WARP_ROWS;
    const bool has_queries = first_query + first_row < attention.queries;
    Warp<TYPE, WIDTH> warp = {attention, threadIdx.x % WARP};
    warp.find_masks(index, first_query + first_row);
    fetch<WARPS, false>(tiles.queries, attention.query, index, first_query, attention.queries,
                        attention.width);
    fetch_keys(tiles, attention, index, 0);
    for (unsigned first = 0; first < attention.keys; first += TILE) {
        fetch_keys(tiles, attention, index, first + TILE);
        asm volatile("cp.async.wait_group 1;" ::: "memory");
        __syncthreads();
        if (first == 0) load_rows(warp.queries, &tiles.queries[first_row]);
        const unsigned turn = first / TILE % 2;
        if (has_queries) warp.take(tiles.keys[turn], tiles.values[turn], first);
        if (first + 2 * TILE < attention.keys) __syncthreads();
    }
    __syncwarp();
    if (has_queries) warp.store(&tiles.queries[first_row], index, first_query + first_row);
#endif
}

// An offset within a tile must also fit 32 bits.
bool has_whole_packs(const Stack &stack, size_t width) {
    size_t lengths = width | stack.row_stride;
    for (const size_t stride : stack.strides) lengths |= stride;
    return lengths % PACK == 0 && is_pack_aligned(stack.data) && stack.row_stride < 1 << 24;
}

template <unsigned WIDTH, unsigned WARPS>
void launch_warps(Lane *lane, const Attention &attention) {
    cuda_launch(
        lane,
        attention.datatype == DATATYPE_FP16 ? attend<DATATYPE_FP16, WIDTH, WARPS>
                                            : attend<DATATYPE_BF16, WIDTH, WARPS>,
        {attention_blocks(attention, WARPS * WARP_ROWS), WARPS * WARP, sizeof(Tiles<WIDTH, WARPS>)},
        attention);
}

// Larger blocks read the keys less often, and smaller ones spread a little work further.
template <unsigned WIDTH>
void launch(Lane *lane, const Attention &attention) {
    constexpr unsigned MANY = WIDTH <= 64 ? 8 : 4;
    const bool is_large = attention.queries > TILE &&
                          attention_blocks(attention, TILE) > 2 * size_t{lane->backend->processors};
    (is_large ? launch_warps<WIDTH, MANY> : launch_warps<WIDTH, 4>)(lane, attention);
}

} // namespace

bool cuda_attend_by_tensor_cores(Lane *lane, const Attention &attention) {
    if (!datatype_is_half(attention.datatype) || !cuda_of(lane->backend)->has_async_copies ||
        !has_whole_packs(attention.query, attention.width) ||
        !has_whole_packs(attention.key, attention.width) ||
        !has_whole_packs(attention.value, attention.value_width) ||
        !has_whole_packs(attention.result, attention.value_width))
        return false;
    const size_t width = max_size(attention.width, attention.value_width);
    const auto wider = width <= 64 ? launch<64> : launch<WIDEST_HEAD>;
    (width <= 32 ? launch<32> : wider)(lane, attention);
    return true;
}

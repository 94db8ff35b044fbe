// A block's tile of a convolution of a half type, on Hopper's tensor cores: the product of its
// pixels' windows and its channels' weights. Both pass through shared memory a slice of the depth
// at a time. The blocks of a cluster share out one tile's slices, and add up their sums in a fixed
// order.
#pragma once

#include "kernels/cuda/divider.cuh"
#include "kernels/cuda/images.cuh"

constexpr unsigned PACK_HALVES = PACK_BYTES / sizeof(uint16_t);
constexpr unsigned SLICE = 64;
constexpr unsigned SLICE_BYTES = SLICE * sizeof(uint16_t);
constexpr unsigned SLICE_PACKS = SLICE / PACK_HALVES;
constexpr unsigned MOST_SPLITS = 8;

struct TileSlide {
    uint32_t input;
    uint32_t stride;
    uint32_t padding;
    uint32_t dilation;
    Divider output;
};

// Offsets wrap around on their way through the padding.
struct TileJob {
    const uint16_t *x;
    const uint16_t *weight;
    const uint16_t *bias; // optional, like the residual
    const uint16_t *residual;
    uint16_t *y;
    uint32_t pixels;
    uint32_t outputs;
    uint32_t depth;
    Divider inputs;
    Divider taps_across;
    TileSlide down;
    TileSlide across;
    float lowest;
    float highest;
    Divider column_tiles;
    Divider splits;
    uint32_t slices_to_a_split;
};

// A warpgroup takes blocks of 64 of a tile's rows, with all their columns.
constexpr unsigned GROUP = 4 * WARP;
constexpr unsigned BLOCK_ROWS = 64;

template <unsigned TILE_ROWS, unsigned TILE_COLUMNS, unsigned GROUPS, unsigned STAGE_COUNT,
          unsigned BLOCKS, bool CACHED = false>
struct Tiling {
    static constexpr unsigned ROWS = TILE_ROWS;       // pixels
    static constexpr unsigned COLUMNS = TILE_COLUMNS; // channels
    static constexpr unsigned GROUP_ROWS = ROWS / GROUPS;
    static constexpr unsigned THREADS = GROUPS * GROUP;
    static constexpr unsigned RESIDENT_BLOCKS = BLOCKS;
    static constexpr bool IS_CACHED = CACHED; // in L1, on its way
    // Or else the residuals can wait in registers while the sums are made.
    static constexpr bool LACKS_REGISTERS = BLOCKS * THREADS >= 512;
    static constexpr unsigned STAGES = STAGE_COUNT;
    // With stages to spare, one slice is still being multiplied while the next begins.
    static constexpr unsigned LAGGING = STAGES > 4;
    static constexpr unsigned AHEAD = STAGES - 1 - LAGGING; // slices that are on their way
    static constexpr unsigned STAGE_BYTES = (ROWS + COLUMNS) * SLICE_BYTES;
    // The sums change hands in shared memory. A row there has each pack's first four, and then each
    // pack's last four, with gaps that keep a warp's accesses to banks of their own.
    static constexpr unsigned SUMS_PITCH = COLUMNS + 8;
    static constexpr unsigned LAST_FOURS = COLUMNS / 2 + 4;
    static constexpr unsigned SUMS_BYTES = sizeof(float) * ROWS * SUMS_PITCH;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Which part of the work is this block's.
struct TilePlace {
    uint32_t row;
    uint32_t column;
    uint32_t split;
    uint32_t first_slice;
    uint32_t slices;
};

template <typename T>
DEVICE TilePlace place_of(const TileJob &job) {
    uint32_t tile = blockIdx.x;
    const uint32_t split = job.splits.take_remainder(tile);
    const uint32_t column = job.column_tiles.take_remainder(tile);
    const uint32_t all = (job.depth + SLICE - 1) / SLICE;
    const uint32_t first = min(split * job.slices_to_a_split, all);
    return {tile * T::ROWS, column * T::COLUMNS, split, first,
            min(job.slices_to_a_split, all - first)};
}

DEVICE void prefetch(const void *data) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(data));
}

// A small batch would spend most of its time waiting for its weights. The L2 cache is coherent, so
// they can be fetched into it even while an earlier kernel writes them.
template <typename T>
DEVICE void prefetch_weights(const TileJob &job) {
    if (blockIdx.x >= job.column_tiles.divisor * job.splits.divisor) return;
    const TilePlace place = place_of<T>(job);
    const uint32_t channel = place.column + threadIdx.x % T::COLUMNS;
    if (channel >= job.outputs) return;
    if (job.bias && threadIdx.x % BLOCK_ROWS == 0) prefetch(job.bias + channel);
#pragma unroll 1
    for (uint32_t i = threadIdx.x / T::COLUMNS; i < place.slices; i += T::THREADS / T::COLUMNS)
        prefetch(job.weight + (channel * job.depth + (place.first_slice + i) * SLICE));
}

// Where a pack of a stage's row lies. This is the tensor cores' swizzle of 128 bytes.
DEVICE uint32_t staged_pack(uint32_t row, uint32_t pack) {
    return row * SLICE_BYTES + (pack ^ row % 8) * PACK_BYTES;
}

// Copies slices to their stages. A thread takes the same pack of several rows.
template <typename T>
struct SliceLoader {
    static constexpr unsigned ROWS_AT_ONCE = T::THREADS / SLICE_PACKS;
    static constexpr unsigned PIXELS = T::ROWS / ROWS_AT_ONCE;
    static constexpr unsigned CHANNELS = T::COLUMNS / ROWS_AT_ONCE;
    static constexpr uint32_t OUTSIDE = 1U << 30;

    struct Corner {
        uint32_t row;
        uint32_t column;
        uint32_t offset;
    };

    const TileJob &job;
    Corner windows[PIXELS];
    uint32_t channel;

    DEVICE_MEMBER SliceLoader(const TileJob &given, const TilePlace &place)
        : job(given), channel(place.column + threadIdx.x / SLICE_PACKS) {
#pragma unroll
        for (unsigned i = 0; i < PIXELS; i++) {
            uint32_t rest = place.row + threadIdx.x / SLICE_PACKS + i * ROWS_AT_ONCE;
            const bool exists = rest < job.pixels;
            const uint32_t column =
                job.across.output.take_remainder(rest) * job.across.stride - job.across.padding;
            const uint32_t row =
                job.down.output.take_remainder(rest) * job.down.stride - job.down.padding;
            windows[i] = {exists ? row : OUTSIDE, column,
                          ((rest * job.down.input + row) * job.across.input + column) *
                              job.inputs.divisor};
        }
    }

    // Zeros, unless it exists.
    DEVICE void copy(uint32_t to, const uint16_t *from, uint32_t offset, bool exists) {
        if constexpr (T::IS_CACHED)
            asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to),
                         "l"(from + (exists ? offset : 0)), "r"(exists ? 16 : 0)
                         : "memory");
        else
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
                         "l"(from + (exists ? offset : 0)), "r"(exists ? 16 : 0)
                         : "memory");
    }

    DEVICE_MEMBER void load(uint32_t slice, uint32_t stage) const {
        const uint32_t term = slice * SLICE + threadIdx.x % SLICE_PACKS * PACK_HALVES;
        const bool has_term = term < job.depth;
        const uint32_t target =
            stage + staged_pack(threadIdx.x / SLICE_PACKS, threadIdx.x % SLICE_PACKS);
        uint32_t rest = term;
        const uint32_t input = job.inputs.take_remainder(rest);
        const uint32_t column = job.taps_across.take_remainder(rest) * job.across.dilation;
        const uint32_t row = rest * job.down.dilation;
        const uint32_t offset = (row * job.across.input + column) * job.inputs.divisor + input;
#pragma unroll
        for (unsigned i = 0; i < PIXELS; i++)
            copy(target + i * ROWS_AT_ONCE * SLICE_BYTES, job.x, windows[i].offset + offset,
                 has_term && windows[i].row + row < job.down.input &&
                     windows[i].column + column < job.across.input);
#pragma unroll
        for (unsigned i = 0; i < CHANNELS; i++)
            copy(target + (T::ROWS + i * ROWS_AT_ONCE) * SLICE_BYTES, job.weight,
                 (channel + i * ROWS_AT_ONCE) * job.depth + term,
                 has_term && channel + i * ROWS_AT_ONCE < job.outputs);
    }

    // It follows each slice, and stands for each that there is not.
    DEVICE void commit() {
        asm volatile("cp.async.commit_group;" ::: "memory");
    }

    // Until the oldest stage is full, and every warp has done with the one that is filled next.
    DEVICE void await_stage() {
        asm volatile("cp.async.wait_group %0;" ::"n"(T::AHEAD - 1) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
    }
};

// The operands of one multiplication, whose sums are 16, 32 or 64 registers of each thread.
#define SUMS_4(i) "+f"(to[i]), "+f"(to[(i) + 1]), "+f"(to[(i) + 2]), "+f"(to[(i) + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4((i) + 4), SUMS_4((i) + 8), SUMS_4((i) + 12)
#define NAMES_16 "%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17"
#define NAMES_32 NAMES_16 ",%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33"
#define NAMES_64                                                                                   \
    NAMES_32 ",%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49"                    \
             ",%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65"
#define MULTIPLY_AS(type, columns, names, ...)                                                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type " {" names  \
                 "}, %0, %1, 1, 1, 1, 0, 0;"                                                       \
                 : "+l"(pixels), "+l"(weights), __VA_ARGS__)
#define MULTIPLY(columns, ...)                                                                     \
    if constexpr (COLUMNS == (columns) && TYPE == DATATYPE_FP16)                                   \
        MULTIPLY_AS("f16", columns, __VA_ARGS__);                                                  \
    if constexpr (COLUMNS == (columns) && TYPE == DATATYPE_BF16)                                   \
    MULTIPLY_AS("bf16", columns, __VA_ARGS__)

// A warpgroup's part of the tile. Of each 16 rows and 8 columns, a thread has two pairs.
template <Datatype TYPE, typename T>
struct GroupSums {
    static constexpr unsigned STEP_BYTES = 16 * sizeof(uint16_t); // of the depth
    static constexpr unsigned BLOCKS = T::GROUP_ROWS / BLOCK_ROWS;
    static constexpr unsigned COLUMNS = T::COLUMNS;

    float sums[BLOCKS][COLUMNS / 2] = {};

    DEVICE uint32_t first_row() {
        return threadIdx.x / GROUP * T::GROUP_ROWS;
    }

    // Of a staged matrix, in units of 16 bytes: where it is, and how far apart each eight rows are.
    DEVICE uint64_t descriptor_of(uint32_t address) {
        constexpr uint64_t SWIZZLED = uint64_t{1} << 62;
        return SWIZZLED | uint64_t{8 * SLICE_BYTES / 16} << 32 |
               (1 << 16 | (address & 0x3FFFF) / 16);
    }

    DEVICE void multiply(float (&to)[COLUMNS / 2], uint64_t pixels, uint64_t weights) {
        MULTIPLY(32, NAMES_16, SUMS_16(0));
        MULTIPLY(64, NAMES_32, SUMS_16(0), SUMS_16(16));
        MULTIPLY(128, NAMES_64, SUMS_16(0), SUMS_16(16), SUMS_16(32), SUMS_16(48));
    }

    // The compiler must not move a use of the sums past this.
    DEVICE_MEMBER void hold() {
#pragma unroll
        for (auto &block : sums)
#pragma unroll
            for (float &sum : block) asm volatile("" : "+f"(sum)::"memory");
    }

    DEVICE_MEMBER void begin_adding(uint32_t stage) {
        const uint64_t pixels = descriptor_of(stage + first_row() * SLICE_BYTES);
        const uint64_t weights = descriptor_of(stage + T::ROWS * SLICE_BYTES);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (unsigned at = 0; at < SLICE_BYTES; at += STEP_BYTES)
#pragma unroll
            for (unsigned i = 0; i < BLOCKS; i++)
                multiply(sums[i], pixels + (i * BLOCK_ROWS * SLICE_BYTES + at) / 16,
                         weights + at / 16);
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }

    template <unsigned PENDING>
    DEVICE void await_adding() {
        asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
    }

    DEVICE_MEMBER void share(float *shared) const {
        const uint32_t lane = threadIdx.x % WARP;
        const uint32_t row = first_row() + threadIdx.x % GROUP / WARP * 16 + lane / 4;
        float *own = shared + row * T::SUMS_PITCH + lane / 2 % 2 * T::LAST_FOURS + lane % 2 * 2;
#pragma unroll
        for (unsigned i = 0; i < BLOCKS; i++)
#pragma unroll
            for (unsigned pair = 0; pair < COLUMNS / 4; pair++)
                *reinterpret_cast<float2 *>(own + (i * BLOCK_ROWS + pair % 2 * 8) * T::SUMS_PITCH +
                                            pair / 2 * 4) = {sums[i][2 * pair],
                                                             sums[i][2 * pair + 1]};
    }
};

template <Datatype TYPE, typename T>
DEVICE void add_slices(GroupSums<TYPE, T> &sums, const SliceLoader<T> &loader,
                       const TilePlace &place, uint32_t stages) {
    const auto after = [&](uint32_t stage) {
        return stage == stages + (T::STAGES - 1) * T::STAGE_BYTES ? stages : stage + T::STAGE_BYTES;
    };
    uint32_t full = stages;
    uint32_t empty = stages + T::AHEAD * T::STAGE_BYTES;
    sums.hold();
#pragma unroll 1
    for (uint32_t ahead = T::AHEAD; ahead < place.slices + T::AHEAD; ahead++) {
        loader.await_stage();
        sums.begin_adding(full);
        if (ahead < place.slices) loader.load(place.first_slice + ahead, empty);
        loader.commit();
        full = after(full);
        empty = after(empty);
        sums.template await_adding<T::LAGGING>();
    }
    sums.template await_adding<0>();
    sums.hold();
}

// Writes y. A thread takes the same pack of channels in several rows.
template <Datatype TYPE, typename T>
struct TileWriter {
    using Values = Channels<TYPE, true>;
    static constexpr unsigned ROW_PACKS = T::COLUMNS / PACK_HALVES;
    static constexpr unsigned ROWS_AT_ONCE = T::THREADS / ROW_PACKS;
    static constexpr unsigned PACKS = T::ROWS / ROWS_AT_ONCE;

    const TileJob &job;
    uint32_t first;     // of its packs, in y
    uint32_t packs = 0; // that lie in y
    Pack<TYPE> bias = {};
    Pack<TYPE> residuals[PACKS]; // unless the tile is split

    DEVICE_MEMBER TileWriter(const TileJob &given, const TilePlace &place) : job(given) {
        const uint32_t channel = place.column + threadIdx.x % ROW_PACKS * PACK_HALVES;
        const uint32_t row = place.row + threadIdx.x / ROW_PACKS;
        first = row * job.outputs + channel;
        if (channel < job.outputs && row < job.pixels)
            packs = min((job.pixels - row + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE, PACKS);
        if (job.bias && packs > 0) bias.load(job.bias, channel);
    }

    DEVICE_MEMBER void prefetch_residuals() const {
        if (!job.residual || threadIdx.x % 2 != 0) return;
#pragma unroll
        for (unsigned i = 0; i < PACKS; i++)
            if (i < packs) prefetch(job.residual + index(i));
    }

    DEVICE_MEMBER void read_residuals() {
        if (!job.residual || job.splits.divisor > 1) return;
#pragma unroll
        for (unsigned i = 0; i < PACKS; i++)
            if (i < packs) residuals[i].load(job.residual, index(i));
    }

    DEVICE_MEMBER uint32_t index(unsigned pack) const {
        return first + pack * ROWS_AT_ONCE * job.outputs;
    }

    DEVICE const float *own_sums(const float *shared, unsigned pack) {
        return shared + (threadIdx.x / ROW_PACKS + pack * ROWS_AT_ONCE) * T::SUMS_PITCH +
               threadIdx.x % ROW_PACKS * 4;
    }

    DEVICE Values read_sums(const float *own) {
        const float4 low = *reinterpret_cast<const float4 *>(own);
        const float4 high = *reinterpret_cast<const float4 *>(own + T::LAST_FOURS);
        return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }

    // Rounding keeps the order, so the clamp can follow it, and take two elements at once.
    DEVICE_MEMBER void store(const Values &values, unsigned pack) const {
        Pack<TYPE> rounded = Pack<TYPE>::of(values.at);
        const Pack<TYPE> bounds =
            Pack<TYPE>::of({job.lowest, job.lowest, job.highest, job.highest});
#pragma unroll
        for (uint32_t &pair : rounded.words) {
            if constexpr (TYPE == DATATYPE_FP16)
                asm("max.NaN.f16x2 %0, %0, %1; min.NaN.f16x2 %0, %0, %2;"
                    : "+r"(pair)
                    : "r"(bounds.words[0]), "r"(bounds.words[1]));
            else
                asm("max.NaN.bf16x2 %0, %0, %1; min.NaN.bf16x2 %0, %0, %2;"
                    : "+r"(pair)
                    : "r"(bounds.words[0]), "r"(bounds.words[1]));
        }
        *reinterpret_cast<Pack<TYPE> *>(job.y + index(pack)) = rounded;
    }

    template <bool HAS_RESIDUAL>
    DEVICE_MEMBER void write(const float *shared) const {
        const Values biases = Values::of(bias);
#pragma unroll
        for (unsigned i = 0; i < PACKS; i++) {
            Values values = read_sums(own_sums(shared, i));
            values.add(biases);
            if constexpr (HAS_RESIDUAL) values.add(Values::of(residuals[i]));
            if (i < packs) store(values, i);
        }
    }

    // The blocks of the cluster take turns.
    DEVICE_MEMBER void write_split(const float *shared, uint32_t split) const {
#pragma unroll 1
        for (unsigned i = split; i < packs; i += job.splits.divisor) {
            Values values = job.residual ? Values::of(job.residual, index(i)) : Values::all(0);
#pragma unroll
            for (unsigned other = 0; other < MOST_SPLITS; other++)
                if (other < job.splits.divisor)
                    values.add(read_sums(static_cast<const float *>(
                        __cluster_map_shared_rank(own_sums(shared, i), other))));
            values.add(Values::of(bias));
            store(values, i);
        }
    }
};

DEVICE void await_cluster() {
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
}

template <Datatype TYPE, typename T>
DEVICE void compute_tile(const TileJob &job) {
    extern __shared__ __align__(8 * SLICE_BYTES) float tile_memory[];
    const auto stages = static_cast<uint32_t>(__cvta_generic_to_shared(tile_memory));
    const TilePlace place = place_of<T>(job);
    const SliceLoader<T> loader(job, place);
#pragma unroll
    for (unsigned i = 0; i < T::AHEAD; i++) {
        if (i < place.slices) loader.load(place.first_slice + i, stages + i * T::STAGE_BYTES);
        loader.commit();
    }
    TileWriter<TYPE, T> writer(job, place);
    if constexpr (T::LACKS_REGISTERS)
        writer.prefetch_residuals();
    else
        writer.read_residuals();
    GroupSums<TYPE, T> sums;
    add_slices(sums, loader, place, stages);
    if constexpr (T::LACKS_REGISTERS) writer.read_residuals();
    __syncthreads();
    sums.share(tile_memory);
    if (job.splits.divisor > 1) {
        await_cluster();
        writer.write_split(tile_memory, place.split);
        // A block's shared memory ends with it.
        __cluster_barrier_arrive_relaxed();
        __cluster_barrier_wait();
        return;
    }
    __syncthreads();
    if (job.residual)
        writer.template write<true>(tile_memory);
    else
        writer.template write<false>(tile_memory);
}
#else
template <typename T>
DEVICE void prefetch_weights(const TileJob & /*job*/) {}

template <Datatype TYPE, typename T>
DEVICE void compute_tile(const TileJob & /*job*/) {}
#endif

template <Datatype TYPE, typename T>
static __global__
__launch_bounds__(T::THREADS,
                  T::RESIDENT_BLOCKS) void convolve_tile(const __grid_constant__ TileJob job) {
    await_earlier_kernels([&] { prefetch_weights<T>(job); });
    compute_tile<TYPE, T>(job);
}

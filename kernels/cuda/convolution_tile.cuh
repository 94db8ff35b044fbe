// A block's tile of a convolution of a half type, on the tensor cores: the product of its pixels'
// windows and its channels' weights. Both pass through shared memory a slice of the depth at a
// time. The blocks of a cluster share out one tile's slices, and add up their sums in a fixed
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

template <unsigned TILE_ROWS, unsigned TILE_COLUMNS, unsigned WARPS_DOWN, unsigned WARPS_ACROSS,
          unsigned STAGE_COUNT, unsigned BLOCKS, bool CACHED = false>
struct Tiling {
    static constexpr unsigned ROWS = TILE_ROWS;       // pixels
    static constexpr unsigned COLUMNS = TILE_COLUMNS; // channels
    static constexpr unsigned WARP_ROWS = ROWS / WARPS_DOWN;
    static constexpr unsigned WARP_COLUMNS = COLUMNS / WARPS_ACROSS;
    static constexpr unsigned THREADS = WARPS_DOWN * WARPS_ACROSS * WARP;
    static constexpr unsigned STAGES = STAGE_COUNT;
    static constexpr unsigned RESIDENT_BLOCKS = BLOCKS;
    static constexpr bool IS_CACHED = CACHED;
    static constexpr unsigned STAGE_BYTES = (ROWS + COLUMNS) * SLICE_BYTES;
    // The sums change hands in shared memory. A row there has each pack's first four, and then each
    // pack's last four, with gaps that keep a warp's accesses to banks of their own.
    static constexpr unsigned SUMS_PITCH = COLUMNS + 8;
    static constexpr unsigned LAST_FOURS = COLUMNS / 2 + 4;
    static constexpr unsigned SUMS_BYTES = ROWS * SUMS_PITCH * sizeof(float);
};

#if __CUDA_ARCH__ >= 900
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
    const TilePlace place = place_of<T>(job);
    const uint32_t channel = place.column + threadIdx.x % T::COLUMNS;
    if (place.row > 0 || channel >= job.outputs) return;
    if (job.bias && threadIdx.x == 0) prefetch(job.bias + channel);
    for (uint32_t i = threadIdx.x / T::COLUMNS; i < place.slices; i += T::THREADS / T::COLUMNS)
        prefetch(job.weight + (channel * job.depth + (place.first_slice + i) * SLICE));
}

// Where a pack of a stage's row lies. Eight rows' same packs then share no bank.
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
    // Of the slice that is being copied.
    Corner tap;
    uint32_t term;
    uint32_t target;
    bool has_term;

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

    DEVICE_MEMBER void begin(uint32_t slice, uint32_t stage) {
        term = slice * SLICE + threadIdx.x % SLICE_PACKS * PACK_HALVES;
        has_term = term < job.depth;
        target = stage + staged_pack(threadIdx.x / SLICE_PACKS, threadIdx.x % SLICE_PACKS);
        uint32_t rest = term;
        const uint32_t input = job.inputs.take_remainder(rest);
        tap.column = job.taps_across.take_remainder(rest) * job.across.dilation;
        tap.row = rest * job.down.dilation;
        tap.offset = (tap.row * job.across.input + tap.column) * job.inputs.divisor + input;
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

    // One of `parts` of the thread's share.
    DEVICE_MEMBER void load(unsigned part, unsigned parts) const {
#pragma unroll
        for (unsigned i = part; i < PIXELS; i += parts)
            copy(target + i * ROWS_AT_ONCE * SLICE_BYTES, job.x, windows[i].offset + tap.offset,
                 has_term && windows[i].row + tap.row < job.down.input &&
                     windows[i].column + tap.column < job.across.input);
#pragma unroll
        for (unsigned i = part; i < CHANNELS; i += parts)
            copy(target + (T::ROWS + i * ROWS_AT_ONCE) * SLICE_BYTES, job.weight,
                 (channel + i * ROWS_AT_ONCE) * job.depth + term,
                 has_term && channel + i * ROWS_AT_ONCE < job.outputs);
    }

    DEVICE void end() {
        asm volatile("cp.async.commit_group;" ::: "memory");
    }

    // Until the oldest stage is full, and every warp has done with the one before it.
    DEVICE void await_stage() {
        asm volatile("cp.async.wait_group %0;" ::"n"(T::STAGES - 2) : "memory");
        __syncthreads();
    }
};

// A warp's part of the tile, as the tensor cores hold it: in squares of 16 rows and 8 columns.
template <Datatype TYPE, typename T>
struct WarpSums {
    static constexpr unsigned STEP = 16; // of the depth
    static constexpr unsigned DOWN = T::WARP_ROWS / 16;
    static constexpr unsigned ACROSS = T::WARP_COLUMNS / 8;

    struct Factors {
        uint32_t pixels[DOWN][4];
        uint32_t weights[ACROSS / 2][4];
    };

    float sums[DOWN][ACROSS][4] = {};

    DEVICE uint32_t first_row() {
        return threadIdx.x / WARP / (T::COLUMNS / T::WARP_COLUMNS) * T::WARP_ROWS;
    }

    DEVICE uint32_t first_column() {
        return threadIdx.x / WARP % (T::COLUMNS / T::WARP_COLUMNS) * T::WARP_COLUMNS;
    }

    DEVICE void load_matrices(uint32_t (&to)[4], uint32_t address) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(address)
                     : "memory");
    }

    DEVICE void load(Factors &factors, uint32_t stage, unsigned step) {
        const uint32_t lane = threadIdx.x % WARP;
        const uint32_t pixels = stage + staged_pack(first_row() + lane % 16, 2 * step + lane / 16);
        const uint32_t weights =
            stage + staged_pack(T::ROWS + first_column() + lane % 8 + lane / 16 * 8,
                                2 * step + lane / 8 % 2);
#pragma unroll
        for (unsigned i = 0; i < DOWN; i++)
            load_matrices(factors.pixels[i], pixels + i * 16 * SLICE_BYTES);
#pragma unroll
        for (unsigned i = 0; i < ACROSS / 2; i++)
            load_matrices(factors.weights[i], weights + i * 16 * SLICE_BYTES);
    }

#define MULTIPLY_SQUARE(type)                                                                      \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                    \
        : "+f"(to[0]), "+f"(to[1]), "+f"(to[2]), "+f"(to[3])                                       \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

    DEVICE void multiply_square(float (&to)[4], const uint32_t *a, const uint32_t *b) {
        if constexpr (TYPE == DATATYPE_FP16)
            MULTIPLY_SQUARE("f16");
        else
            MULTIPLY_SQUARE("bf16");
    }

    DEVICE_MEMBER void add(const Factors &factors) {
#pragma unroll
        for (unsigned i = 0; i < DOWN; i++)
#pragma unroll
            for (unsigned j = 0; j < ACROSS; j++)
                multiply_square(sums[i][j], factors.pixels[i], &factors.weights[j / 2][j % 2 * 2]);
    }

    DEVICE_MEMBER void share(float *shared) const {
        const uint32_t lane = threadIdx.x % WARP;
        float *own = shared + (first_row() + lane / 4) * T::SUMS_PITCH + first_column() / 2 +
                     lane / 2 % 2 * T::LAST_FOURS + lane % 2 * 2;
#pragma unroll
        for (unsigned i = 0; i < 2 * DOWN; i++)
#pragma unroll
            for (unsigned j = 0; j < ACROSS; j++)
                *reinterpret_cast<float2 *>(own + i * 8 * T::SUMS_PITCH + j * 4) = {
                    sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
    }
};

template <Datatype TYPE, typename T>
DEVICE void add_slices(WarpSums<TYPE, T> &sums, SliceLoader<T> &loader, const TilePlace &place,
                       uint32_t stages) {
    using Sums = WarpSums<TYPE, T>;
    constexpr unsigned STEPS = SLICE / Sums::STEP;
    const uint32_t last_stage = stages + (T::STAGES - 1) * T::STAGE_BYTES;
    uint32_t full = stages;
    uint32_t empty = last_stage;
    for (uint32_t ahead = T::STAGES - 1; ahead < place.slices + T::STAGES - 1; ahead++) {
        loader.await_stage();
        typename Sums::Factors factors[2];
        Sums::load(factors[0], full, 0);
        loader.begin(place.first_slice + ahead, empty);
#pragma unroll
        for (unsigned step = 0; step < STEPS; step++) {
            if (step + 1 < STEPS) Sums::load(factors[(step + 1) % 2], full, step + 1);
            if (ahead < place.slices && step < 2) loader.load(step, 2);
            sums.add(factors[step % 2]);
        }
        loader.end();
        empty = full;
        full = full == last_stage ? stages : full + T::STAGE_BYTES;
    }
}

// Writes y. A thread takes the same pack of channels in several rows.
template <Datatype TYPE, typename T>
struct TileWriter {
    using Values = Channels<TYPE, true>;
    static constexpr unsigned ROW_PACKS = T::COLUMNS / PACK_HALVES;
    static constexpr unsigned ROWS_AT_ONCE = T::THREADS / ROW_PACKS;
    static constexpr unsigned PACKS = T::ROWS / ROWS_AT_ONCE;
    // So few registers can be spared while the sums are made.
    static constexpr bool READS_EARLY = PACKS <= 4;

    const TileJob &job;
    const TilePlace &place;
    Pack<TYPE> bias = {};
    Pack<TYPE> residuals[PACKS] = {};

    DEVICE_MEMBER uint32_t channel() const {
        return place.column + threadIdx.x % ROW_PACKS * PACK_HALVES;
    }

    DEVICE uint32_t row(unsigned pack) {
        return threadIdx.x / ROW_PACKS + pack * ROWS_AT_ONCE;
    }

    DEVICE_MEMBER bool writes(unsigned pack) const {
        return (pack & (job.splits.divisor - 1)) == place.split &&
               place.row + row(pack) < job.pixels && channel() < job.outputs;
    }

    DEVICE_MEMBER uint32_t index(unsigned pack) const {
        return (place.row + row(pack)) * job.outputs + channel();
    }

    DEVICE_MEMBER void read_operands() {
        if (job.bias && channel() < job.outputs) {
            if (is_pack_aligned(job.bias))
                bias.load(job.bias, channel());
            else
                bias.load_part(job.bias, channel(), 0, PACK_HALVES);
        }
#pragma unroll
        for (unsigned i = 0; i < PACKS; i++)
            if (job.residual && writes(i)) residuals[i].load(job.residual, index(i));
    }

    DEVICE_MEMBER void prefetch_residuals() const {
#pragma unroll
        for (unsigned i = 0; i < PACKS; i++)
            if (job.residual && threadIdx.x % 2 == 0 && writes(i))
                prefetch(job.residual + index(i));
    }

    DEVICE Values read_sums(const float *own) {
        const float4 first = *reinterpret_cast<const float4 *>(own);
        const float4 last = *reinterpret_cast<const float4 *>(own + T::LAST_FOURS);
        return {{first.x, first.y, first.z, first.w, last.x, last.y, last.z, last.w}};
    }

    template <bool IS_SPLIT>
    DEVICE_MEMBER void write(const float *shared) const {
#pragma unroll
        for (unsigned i = 0; i < PACKS; i++) {
            if (!writes(i)) continue;
            const float *own = shared + row(i) * T::SUMS_PITCH + threadIdx.x % ROW_PACKS * 4;
            Values values = IS_SPLIT ? Values::all(0) : read_sums(own);
#pragma unroll 2
            for (unsigned split = 0; IS_SPLIT && split < job.splits.divisor; split++)
                values.add(
                    read_sums(static_cast<const float *>(__cluster_map_shared_rank(own, split))));
#pragma unroll
            for (int j = 0; j < Values::SIZE; j++)
                values.at[j] = values.at[j] + bias[j] + residuals[i][j];
            values.clamp(job.lowest, job.highest);
            values.store(job.y, index(i));
        }
    }
};

DEVICE void await_cluster() {
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
}

template <Datatype TYPE, typename T>
DEVICE void compute_tile(const TileJob &job) {
    extern __shared__ __align__(128) float tile_memory[];
    const auto stages = static_cast<uint32_t>(__cvta_generic_to_shared(tile_memory));
    const TilePlace place = place_of<T>(job);
    SliceLoader<T> loader(job, place);
#pragma unroll
    for (unsigned i = 0; i + 1 < T::STAGES; i++) {
        loader.begin(place.first_slice + i, stages + i * T::STAGE_BYTES);
        if (i < place.slices) loader.load(0, 1);
        loader.end();
    }
    TileWriter<TYPE, T> writer = {job, place};
    if constexpr (writer.READS_EARLY)
        writer.read_operands();
    else
        writer.prefetch_residuals();
    WarpSums<TYPE, T> sums;
    add_slices(sums, loader, place, stages);
    if constexpr (!writer.READS_EARLY) writer.read_operands();
    __syncthreads();
    sums.share(tile_memory);
    if (job.splits.divisor == 1) {
        __syncthreads();
        writer.template write<false>(tile_memory);
        return;
    }
    await_cluster();
    writer.template write<true>(tile_memory);
    await_cluster(); // a block's shared memory ends with it
}
#else
template <typename T>
DEVICE void prefetch_weights(const TileJob &) {}

template <Datatype TYPE, typename T>
DEVICE void compute_tile(const TileJob &) {}
#endif

template <Datatype TYPE, typename T>
static __global__
__launch_bounds__(T::THREADS,
                  T::RESIDENT_BLOCKS) void convolve_tile(const __grid_constant__ TileJob job) {
    await_earlier_kernels([&] { prefetch_weights<T>(job); });
    compute_tile<TYPE, T>(job);
}

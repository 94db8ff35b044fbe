#include "kernels/cuda/pack.cuh"
#include "kernels/math/bin_search.h"

#include <algorithm>

namespace {

// A block builds its table once and then stays, so blocks are large and there are few.
constexpr unsigned TABLE_BLOCK = 1024;
// Only these have room for two. The host sizes its grids as if all had.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr unsigned RESIDENT_BLOCKS = 2;
#else
constexpr unsigned RESIDENT_BLOCKS = 1;
#endif
constexpr size_t TABLE_WORDS = 12000;
constexpr size_t MIN_TABLE_CELLS = 2048;
constexpr unsigned BATCH = 8;

struct DigitizeJob {
    Digitize digitize;
    size_t count;
    Faults faults;
    uint32_t cells;
};

// Also clears a histogram, which saves a launch.
__global__ void prepare_thresholds(const __grid_constant__ DigitizeJob job) {
    await_earlier_kernels();
    const Digitize &digitize = job.digitize;
    FOR_GRID(i, digitize.boundary_count + 1) {
        if (digitize.histogram) static_cast<uint64_t *>(digitize.result.data)[i] = 0;
        if (i == digitize.boundary_count) return;
        const uint64_t fault = prepare_threshold(&digitize, i, job.faults.position);
        if (fault != NO_FAULT) job.faults.record(fault);
    }
}

DEVICE void add_count(const Digitize &digitize, uint32_t bin, uint32_t count) {
    atomicAdd(static_cast<unsigned long long *>(digitize.result.data) + bin, count);
}

// For integers, FP64, and more thresholds than shared memory holds.
__global__ void search_in_memory(const __grid_constant__ DigitizeJob job) {
    await_earlier_kernels();
    const Digitize &digitize = job.digitize;
    const Tensor &x = digitize.x;
    const auto count = static_cast<uint32_t>(digitize.boundary_count);
    FOR_GRID(i, job.count) {
        uint32_t bin = count;
        if (!searches_floats(x.datatype))
            bin = search_exact(static_cast<const Exact *>(digitize.scratch), count,
                               load_exact(x.data, x.datatype, i));
        else if (const float value = load_float(x.data, x.datatype, i); !isnan(value))
            bin = search_floats(static_cast<const float *>(digitize.scratch), 0, count, value);
        if (digitize.histogram)
            add_count(digitize, bin, 1);
        else
            store_integer(digitize.result.data, digitize.result.datatype, i, bin);
    }
}

// Shared memory holds the thresholds, the cells' starts and, for a histogram, the block's counts.
DEVICE CellTable build_table(const DigitizeJob &job, uint32_t *words) {
    const auto count = static_cast<uint32_t>(job.digitize.boundary_count);
    float *thresholds = reinterpret_cast<float *>(words);
    for (uint32_t i = threadIdx.x; i < count; i += TABLE_BLOCK)
        thresholds[i] = static_cast<const float *>(job.digitize.scratch)[i];
    __syncthreads();
    const CellTable table = cell_table(thresholds, count, words + count, job.cells);
    for (uint32_t i = threadIdx.x; i <= count; i += TABLE_BLOCK) fill_starts(&table, i);
    __syncthreads();
    // A start leaves half its word for the cell's size, so that one load gives both.
    static_assert(TABLE_WORDS <= UINT16_MAX);
    auto *halves = reinterpret_cast<uint16_t *>(table.starts);
    for (size_t cell = threadIdx.x; cell < table.cells; cell += TABLE_BLOCK)
        halves[2 * cell + 1] = halves[2 * cell + 2] - halves[2 * cell];
    return table;
}

// Most cells hold one threshold at most, which takes no branch.
DEVICE uint32_t search_table(const CellTable &table, float x) {
    const uint32_t entry = table.starts[cell_of(table.scale, x)];
    const uint32_t start = entry & UINT16_MAX;
    const float first = entry >= 1 << 16 ? table.thresholds[start] : NAN;
    uint32_t bin = start + (x >= first);
    if (((x >= first) & (entry >= 2 << 16)) | isnan(x))
        bin =
            isnan(x) ? table.count : search_floats(table.thresholds, bin, start + (entry >> 16), x);
    return bin;
}

// Calls found(x) for each of the block's elements, in no order. Each thread keeps a few packs on
// their way while it works on one.
template <Datatype TYPE, typename Found>
DEVICE void visit_elements(const DigitizeJob &job, Found found) {
    using P = Pack<TYPE>;
    constexpr int AHEAD = 2;
    const auto *x = static_cast<const typename P::Bits *>(job.digitize.x.data);
    const size_t lead =
        min_size(job.count, -reinterpret_cast<uintptr_t>(x) % PACK_BYTES / sizeof *x);
    const size_t end = job.count - (job.count - lead) % P::SIZE;
    const size_t thread = size_t{blockIdx.x} * TABLE_BLOCK + threadIdx.x;
    if (thread < lead) found(load_float(x, TYPE, thread));
    if (end + thread < job.count) found(load_float(x, TYPE, end + thread));

    const size_t stride = size_t{gridDim.x} * TABLE_BLOCK * P::SIZE;
    size_t index = lead + thread * P::SIZE;
    P ahead[AHEAD] = {};
#pragma unroll
    for (size_t k = 0; k < AHEAD; k++)
        if (index + k * stride < end) ahead[k].load_once(x, index + k * stride);
    while (index < end) {
#pragma unroll
        for (P &pack : ahead) {
            if (index >= end) return;
#pragma unroll
            for (int i = 0; i < P::SIZE; i++) found(pack[i]);
            if (index + AHEAD * stride < end) pack.load_once(x, index + AHEAD * stride);
            index += stride;
        }
    }
}

template <Datatype TYPE>
DEVICE void count_bins(const DigitizeJob &job, const CellTable &table) {
    uint32_t *counts = table.starts + table.cells + 1;
    for (uint32_t bin = threadIdx.x; bin <= table.count; bin += TABLE_BLOCK) counts[bin] = 0;
    __syncthreads();
    visit_elements<TYPE>(job, [&](float x) { atomicAdd(&counts[search_table(table, x)], 1); });
    __syncthreads();
    for (uint32_t bin = threadIdx.x; bin <= table.count; bin += TABLE_BLOCK)
        if (counts[bin] > 0) add_count(job.digitize, bin, counts[bin]);
}

// Neighbouring threads take neighbouring elements, so that their wider results are stored together.
template <Datatype TYPE, typename Index>
DEVICE void write_bins(const DigitizeJob &job, const CellTable &table) {
    constexpr size_t TILE = size_t{BATCH} * TABLE_BLOCK;
    const void *x = job.digitize.x.data;
    const auto write = [&](size_t index, float value) {
        __stcs(static_cast<Index *>(job.digitize.result.data) + index,
               static_cast<Index>(search_table(table, value)));
    };
    size_t first = blockIdx.x * TILE + threadIdx.x;
    for (; first + (TILE - TABLE_BLOCK) < job.count; first += gridDim.x * TILE) {
        float values[BATCH];
#pragma unroll
        for (size_t i = 0; i < BATCH; i++) values[i] = load_float(x, TYPE, first + i * TABLE_BLOCK);
#pragma unroll
        for (size_t i = 0; i < BATCH; i++) write(first + i * TABLE_BLOCK, values[i]);
    }
    for (; first < job.count; first += TABLE_BLOCK) write(first, load_float(x, TYPE, first));
}

template <Datatype TYPE>
__global__
__launch_bounds__(TABLE_BLOCK,
                  RESIDENT_BLOCKS) void search_with_table(const __grid_constant__ DigitizeJob job) {
    await_earlier_kernels();
    extern __shared__ uint32_t words[];
    // Thresholds out of order would leave holes in the table.
    if (job.faults.any()) return;
    const CellTable table = build_table(job, words);
    if (job.digitize.histogram) return count_bins<TYPE>(job, table);
    __syncthreads();
    switch (datatype_size(job.digitize.result.datatype)) {
    case 8: return write_bins<TYPE, uint64_t>(job, table);
    case 4: return write_bins<TYPE, uint32_t>(job, table);
    case 2: return write_bins<TYPE, uint16_t>(job, table);
    default: return write_bins<TYPE, uint8_t>(job, table);
    }
}

// Blocks that end soon keep stores busiest, but each must take a few tiles to pay for its table.
size_t table_blocks(const DigitizeJob &job, size_t multiprocessors) {
    const size_t tiles = divide_up(job.count, size_t{BATCH} * TABLE_BLOCK);
    const size_t resident = RESIDENT_BLOCKS * multiprocessors;
    return min_size(tiles, job.digitize.histogram ? resident
                                                  : std::clamp(tiles / 3, resident, 8 * resident));
}

void launch_with_table(Lane *lane, DigitizeJob job, size_t other_words) {
    const Datatype datatype = job.digitize.x.datatype;
    const size_t cells =
        min_size(useful_cells(job.digitize.boundary_count), TABLE_WORDS - other_words);
    job.cells = static_cast<uint32_t>(cells);
    const Grid grid = {table_blocks(job, cuda_of(lane->backend)->multiprocessors), TABLE_BLOCK,
                       (other_words + cells) * sizeof(uint32_t)};
    auto *kernel = datatype == DATATYPE_FP16 ? search_with_table<DATATYPE_FP16>
                                             : search_with_table<DATATYPE_BF16>;
    cuda_launch(lane, datatype == DATATYPE_FP32 ? search_with_table<DATATYPE_FP32> : kernel, grid,
                job);
}

} // namespace

void cuda_digitize(Lane *lane, const Digitize *digitize) {
    const size_t bins = digitize->boundary_count + 1;
    const DigitizeJob job = {*digitize, tensor_count(&digitize->x), faults_of(lane)};
    cuda_launch(lane, prepare_thresholds, grid_over(bins), job);
    const size_t other_words = bins * (digitize->histogram ? 2 : 1);
    if (searches_floats(digitize->x.datatype) && other_words + MIN_TABLE_CELLS <= TABLE_WORDS)
        launch_with_table(lane, job, other_words);
    else
        cuda_launch(lane, search_in_memory, grid_over(job.count), job);
}

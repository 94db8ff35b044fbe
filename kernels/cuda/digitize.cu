#include "kernels/cuda/pack.cuh"
#include "kernels/math/bin_search.h"

namespace {

// A block builds its table once and then stays, so blocks are large and there are few.
constexpr unsigned TABLE_BLOCK = 1024;
constexpr size_t CHEAP_TABLE = 512; // boundaries
constexpr size_t TABLE_WORDS = 12000;
constexpr size_t MIN_TABLE_CELLS = 2048;
constexpr unsigned BATCH = 8;

struct DigitizeJob {
    Digitize digitize;
    size_t count;
    uint32_t cells;
    Faults faults;
};

__global__ void prepare_thresholds(const __grid_constant__ DigitizeJob job) {
    await_earlier_kernels();
    FOR_GRID(i, job.digitize.boundary_count) {
        const uint64_t fault = prepare_threshold(&job.digitize, i, job.faults.position);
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
    return table;
}

// Calls found(index, bin) for each of the block's elements.
template <Datatype TYPE, typename Found>
DEVICE void search_all(const DigitizeJob &job, const CellTable &table, Found found) {
    constexpr size_t TILE = size_t{BATCH} * TABLE_BLOCK;
    const void *x = job.digitize.x.data;
    size_t first = blockIdx.x * TILE + threadIdx.x;
    for (; first + (TILE - TABLE_BLOCK) < job.count; first += gridDim.x * TILE) {
        float values[BATCH];
#pragma unroll
        for (size_t i = 0; i < BATCH; i++) values[i] = load_float(x, TYPE, first + i * TABLE_BLOCK);
#pragma unroll
        for (size_t i = 0; i < BATCH; i++)
            found(first + i * TABLE_BLOCK, search_table(&table, values[i]));
    }
    for (; first < job.count; first += TABLE_BLOCK)
        found(first, search_table(&table, load_float(x, TYPE, first)));
}

template <Datatype TYPE>
DEVICE void count_bins(const DigitizeJob &job, const CellTable &table) {
    uint32_t *counts = table.starts + table.cells + 1;
    for (uint32_t bin = threadIdx.x; bin <= table.count; bin += TABLE_BLOCK) counts[bin] = 0;
    __syncthreads();
    search_all<TYPE>(job, table, [&](size_t, uint32_t bin) { atomicAdd(&counts[bin], 1); });
    __syncthreads();
    for (uint32_t bin = threadIdx.x; bin <= table.count; bin += TABLE_BLOCK)
        if (counts[bin] > 0) add_count(job.digitize, bin, counts[bin]);
}

template <Datatype TYPE, typename Index>
DEVICE void write_bins(const DigitizeJob &job, const CellTable &table) {
    Index *bins = static_cast<Index *>(job.digitize.result.data);
    search_all<TYPE>(job, table,
                     [&](size_t i, uint32_t bin) { __stcs(&bins[i], static_cast<Index>(bin)); });
}

template <Datatype TYPE>
__global__
__launch_bounds__(TABLE_BLOCK) void search_with_table(const __grid_constant__ DigitizeJob job) {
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

void launch_with_table(Lane *lane, DigitizeJob job, size_t other_words) {
    const Datatype datatype = job.digitize.x.datatype;
    const size_t cells =
        min_size(useful_cells(job.digitize.boundary_count), TABLE_WORDS - other_words);
    job.cells = static_cast<uint32_t>(cells);
    const size_t per_multiprocessor = job.digitize.boundary_count <= CHEAP_TABLE ? 8 : 4;
    const size_t most = per_multiprocessor * cuda_of(lane->backend)->multiprocessors;
    const Grid grid = {min_size(divide_up(job.count, size_t{BATCH} * TABLE_BLOCK), most),
                       TABLE_BLOCK, (other_words + cells) * sizeof(uint32_t)};
    auto *kernel = datatype == DATATYPE_FP16 ? search_with_table<DATATYPE_FP16>
                                             : search_with_table<DATATYPE_BF16>;
    cuda_launch(lane, datatype == DATATYPE_FP32 ? search_with_table<DATATYPE_FP32> : kernel, grid,
                job);
}

} // namespace

void cuda_digitize(Lane *lane, const Digitize *digitize) {
    const DigitizeJob job = {*digitize, tensor_count(&digitize->x), 0, faults_of(lane)};
    cuda_launch(lane, prepare_thresholds, grid_over(digitize->boundary_count), job);
    const uint64_t zero = 0;
    if (digitize->histogram) cuda_fill(lane, &digitize->result, &zero);
    const size_t other_words = (digitize->boundary_count + 1) * (digitize->histogram ? 2 : 1);
    if (searches_floats(digitize->x.datatype) && other_words + MIN_TABLE_CELLS <= TABLE_WORDS)
        launch_with_table(lane, job, other_words);
    else
        cuda_launch(lane, search_in_memory, grid_over(job.count), job);
}

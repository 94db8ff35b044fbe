// Sizes the team that takes a row.
#include "kernels/cuda/rows.cuh"

#include <algorithm>

// Positions within a packed row are ints.
constexpr size_t MAX_PACKED_LENGTH = 1 << 30;
// So that two blocks fit a multiprocessor.
constexpr size_t MOST_HELD_BYTES = 100 << 10;

static size_t units_per_row(const RowJob &job) {
    const size_t length = job.axis.length;
    if (!job.packed) return length;
    // Packs are counted from the tensor's start, so a row may begin within one.
    const size_t size = PACK_BYTES / datatype_size(job.datatype);
    return divide_up(length % size == 0 ? length : length + size - 1, size);
}

static unsigned log2_of(size_t power) {
    return static_cast<unsigned>(__builtin_ctzll(power));
}

static Grid lanes_per_row(RowJob *job, size_t rows, size_t lanes) {
    constexpr unsigned THREADS = 128;
    job->team = static_cast<unsigned>(power_of_two_from(lanes));
    job->team_shift = log2_of(job->team);
    return {divide_up(rows, THREADS / job->team), THREADS};
}

// A loss does more at each row's end, which several batches should share. One without a gradient
// holds nothing on the chip, so its threads can take many, if there are rows to fill the device.
static size_t wanted_threads(const RowJob &job, size_t rows, size_t batches) {
    constexpr size_t ENOUGH_THREADS = 1 << 19;
    const size_t least = job.targets.terms ? 2 * WARP : BLOCK;
    const size_t each = job.result ? 4 : std::clamp<size_t>(rows * batches / ENOUGH_THREADS, 4, 16);
    return min_size(batches, max_size(least, divide_up(batches, each)));
}

// Small blocks overlap one another's loads, sums and stores best, so a long row gets more of them
// before it gets larger ones.
static Grid blocks_per_row(RowJob *job, size_t rows, size_t batches, bool has_clusters) {
    const size_t wanted = wanted_threads(*job, rows, batches);
    const size_t blocks =
        power_of_two_from(min_size(divide_up(wanted, BLOCK), has_clusters ? MAX_CLUSTER : 1));
    const size_t threads = min_size(round_up(divide_up(wanted, blocks), WARP), MAX_ROW_BLOCK);
    job->team = static_cast<unsigned>(blocks * threads);
    job->team_shift = log2_of(blocks);
    return {rows * blocks, static_cast<unsigned>(threads), 0, static_cast<unsigned>(blocks)};
}

// Neighbouring rows that are not contiguous lie side by side, and a thread for each reads them
// best.
static size_t most_threads_per_row(const RowJob &job, size_t rows) {
    constexpr size_t ENOUGH_THREADS = 1 << 17;
    return job.axis.inner == 1 ? SIZE_MAX : divide_up(ENOUGH_THREADS, rows);
}

static void hold_batches(RowJob *job, Grid *grid, size_t units, size_t shared_bytes) {
    if (!job->packed || !job->result) return;
    const size_t batch_bytes = PACK_BYTES * units * grid->threads * (job->partner ? 2 : 1);
    job->held_batches = static_cast<unsigned>(
        min_size(job->batches - 1, min_size(shared_bytes, MOST_HELD_BYTES) / batch_bytes));
    grid->shared_bytes = job->held_batches * batch_bytes;
}

void cuda_launch_rows(Lane *lane, RowMode mode, RowJob job) {
    const CudaBackend *cuda = cuda_of(lane->backend);
    const size_t rows = job.axis.outer * job.axis.inner;
    if (rows == 0 || job.axis.length == 0) return;
    job.packed = job.axis.inner == 1 && job.axis.length <= MAX_PACKED_LENGTH;
    job.aligned =
        is_pack_aligned(job.x) && is_pack_aligned(job.partner) && is_pack_aligned(job.result);
    const auto units = static_cast<size_t>(batch_units(mode));
    const size_t batches = divide_up(units_per_row(job), units);
    const size_t threads = min_size(batches, most_threads_per_row(job, rows));
    Grid grid = threads <= WARP ? lanes_per_row(&job, rows, threads)
                                : blocks_per_row(&job, rows, threads, cuda->has_clusters);
    job.batches = divide_up(batches, job.team);
    hold_batches(&job, &grid, units, cuda->shared_bytes);
    const auto find = job.datatype == DATATYPE_FP64 ? row_kernel_cuda_64 : row_kernel_cuda_32;
    cuda_launch(lane, find(mode, job), grid, job);
}

void cuda_softmax(Lane *lane, const Softmax *softmax) {
    const bool backward = tensor_is_present(&softmax->upstream);
    const RowMode forward_mode = softmax->logarithm ? RowMode::LOG_SOFTMAX : RowMode::SOFTMAX;
    const RowMode backward_mode =
        softmax->logarithm ? RowMode::LOG_SOFTMAX_GRADIENT : RowMode::SOFTMAX_GRADIENT;
    cuda_launch_rows(lane, backward ? backward_mode : forward_mode,
                     {softmax->x.data, softmax->upstream.data, softmax->result.data,
                      softmax->x.datatype, softmax->axis});
}

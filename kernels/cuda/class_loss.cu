// The launches of cross_entropy and nll_loss: the divisor, each row's term, and their sum.
#include "kernels/cuda/fill.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/math/infinity.h"

namespace {

constexpr size_t ROWS_PER_THREAD = 8;

struct RowSum {
    ClassTargets targets;
    size_t rows;
    GridSum sum;
};

// Sums value(row, load(row)) over this thread's rows, with a batch of loads in flight.
template <typename Load, typename Value>
DEVICE double sum_rows(size_t rows, Load load, Value value) {
    const size_t stride = size_t{gridDim.x} * BLOCK;
    double sum = 0;
    for (size_t first = size_t{blockIdx.x} * BLOCK + threadIdx.x; first < rows;
         first += ROWS_PER_THREAD * stride) {
        decltype(load(0)) loaded[ROWS_PER_THREAD];
#pragma unroll
        for (size_t k = 0; k < ROWS_PER_THREAD; k++)
            loaded[k] = load(min_size(first + k * stride, rows - 1));
#pragma unroll
        for (size_t k = 0; k < ROWS_PER_THREAD; k++)
            if (first + k * stride < rows) sum += value(first + k * stride, loaded[k]);
    }
    return sum;
}

__global__ __launch_bounds__(BLOCK) void sum_weights(const RowSum job) {
    await_earlier_kernels();
    const ClassTargets &targets = job.targets;
    const auto weight = [&](size_t row, int64_t index) {
        const int64_t target = targets.checked(index, row);
        return target == NO_CLASS ? 0 : targets.weight<double>(target);
    };
    const auto usual = [&](size_t row) {
        return load_integer(targets.indices, DATATYPE_INT64, row);
    };
    const auto any = [&](size_t row) { return targets.given_index(row); };
    job.sum.add(targets.index_datatype == DATATYPE_INT64 ? sum_rows(job.rows, usual, weight)
                                                         : sum_rows(job.rows, any, weight));
}

template <Datatype TYPE>
__global__ __launch_bounds__(BLOCK) void sum_terms(RowSum job) {
    await_earlier_kernels();
    job.sum.divisor = job.targets.sum_divisor();
    job.sum.add(sum_rows(
        job.rows, [&](size_t row) { return load_double(job.targets.terms, TYPE, row); },
        [](size_t, double term) { return term; }));
}

struct Pick {
    int64_t target;
    size_t index; // of its score
};

DEVICE Pick pick_of(const RowJob &job, size_t row) {
    const int64_t target = job.targets.checked(job.targets.given_index(row), row);
    return {target, row_start(job.axis, row) + static_cast<size_t>(target) * job.axis.inner};
}

// nll_loss.
struct Picking {
    RowJob rows;
    GridSum sum;
};

__global__ __launch_bounds__(BLOCK) void pick_scores(Picking job) {
    await_earlier_kernels();
    const ClassTargets &targets = job.rows.targets;
    job.sum.divisor = targets.sum_divisor();
    double sum = 0;
    FOR_GRID(row, job.rows.axis.outer * job.rows.axis.inner) {
        const Pick pick = pick_of(job.rows, row);
        const double term = pick.target == NO_CLASS
                                ? 0
                                : -weighted(targets.weight<double>(pick.target),
                                            load_double(job.rows.x, job.rows.datatype, pick.index));
        if (!targets.reduced) store_double(targets.terms, targets.term_datatype, row, term);
        sum += term;
    }
    if (targets.reduced) job.sum.add(sum);
}

// Its gradient. This reads no scores, since reads among its writes would slow the memory.
struct Placing {
    RowJob rows;
    size_t block_rows; // at most one to a thread
    bool zeroes;       // its rows, which are then contiguous
};

DEVICE void zero_rows(const RowJob &job, size_t first, size_t end) {
    const size_t row_bytes = job.axis.length * datatype_size(job.datatype);
    const Fill fill = {static_cast<char *>(job.result) + first * row_bytes,
                       (end - first) * row_bytes, 0};
    for (size_t pack = threadIdx.x; pack < fill.packs(); pack += BLOCK) fill.write(pack);
}

__global__ __launch_bounds__(BLOCK) void place_slopes(const Placing job) {
    await_earlier_kernels();
    const ClassTargets &targets = job.rows.targets;
    const size_t first = blockIdx.x * job.block_rows;
    const size_t end = min_size(first + job.block_rows, job.rows.axis.outer * job.rows.axis.inner);
    const size_t row = first + threadIdx.x;
    if (job.zeroes) zero_rows(job.rows, first, end);
    const Pick pick = row < end ? pick_of(job.rows, row) : Pick{NO_CLASS};
    const double slope = pick.target == NO_CLASS ? 0
                                                 : -targets.weight<double>(pick.target) *
                                                       targets.term_slope<double>(row);
    __syncthreads();
    if (pick.target != NO_CLASS)
        store_double(job.rows.result, job.rows.datatype, pick.index, slope);
}

void launch_picking(Lane *lane, const ClassLoss *loss, const RowJob &job, size_t rows) {
    constexpr size_t ENOUGH_ROWS = 1024;
    constexpr size_t BLOCK_BYTES = 8 << 10;
    cuda_launch(lane, pick_scores, grid_for_sum(divide_up(rows, BLOCK)),
                Picking{job, grid_sum(lane, &loss->loss, 1)});
    if (!job.result) return;
    const bool zeroes = job.axis.inner == 1 && rows >= ENOUGH_ROWS;
    const size_t row_bytes = max_size(job.axis.length * datatype_size(job.datatype), 1);
    const size_t block_rows = zeroes ? min_size(divide_up(BLOCK_BYTES, row_bytes), BLOCK) : BLOCK;
    const uint64_t zero = 0;
    if (!zeroes) cuda_fill(lane, &loss->gradient, &zero);
    cuda_launch(lane, place_slopes, {divide_up(rows, block_rows)},
                Placing{job, block_rows, zeroes});
}

ClassTargets targets_of(Lane *lane, const ClassLoss *loss, size_t rows) {
    const Tensor *given = &loss->targets;
    ClassTargets targets = {datatype_is_integer(given->datatype) ? given->data : nullptr,
                            given->datatype,
                            loss->ignored_index,
                            loss->axis.length,
                            loss->weights.data,
                            loss->scores.datatype,
                            either_real(1 - loss->smoothing),
                            either_real(loss->smoothing / static_cast<double>(loss->axis.length))};
    targets.terms = loss->reduced ? loss->scratch : loss->loss.data;
    targets.term_datatype = loss->loss.datatype;
    targets.upstream = loss->upstream.data;
    targets.reduced = loss->reduced;
    targets.divisor = loss->averaged ? static_cast<double>(rows) : 1;
    targets.faults = faults_of(lane);
    return targets;
}

} // namespace

void cuda_class_loss(Lane *lane, const ClassLoss *loss) {
    const size_t rows = loss->axis.outer * loss->axis.inner;
    const Grid grid = grid_for_sum(divide_up(rows, BLOCK * ROWS_PER_THREAD));
    ClassTargets targets = targets_of(lane, loss, rows);
    if (loss->averaged && targets.indices) {
        const Tensor divisor = {static_cast<double *>(loss->scratch) + rows, DATATYPE_FP64};
        cuda_launch(lane, sum_weights, grid, RowSum{targets, rows, grid_sum(lane, &divisor, 1)});
        targets.weighed_divisor = static_cast<const double *>(divisor.data);
    }
    const RowJob job = {loss->scores.data,   targets.indices ? nullptr : loss->targets.data,
                        loss->gradient.data, loss->scores.datatype,
                        loss->axis,          targets};
    if (!loss->from_logits) {
        launch_picking(lane, loss, job, rows);
        return;
    }
    const bool one_class = targets.indices && loss->smoothing == 0;
    cuda_launch_rows(lane, one_class ? RowMode::ONE_CLASS : RowMode::SPREAD_CLASSES, job);
    if (!loss->reduced) return;
    const bool wide = targets.term_datatype == DATATYPE_FP64;
    cuda_launch(lane, wide ? sum_terms<DATATYPE_FP64> : sum_terms<DATATYPE_FP32>, grid,
                RowSum{targets, rows, grid_sum(lane, &loss->loss, 1)});
}

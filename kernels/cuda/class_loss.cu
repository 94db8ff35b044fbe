// The launches of cross_entropy and nll_loss: the divisor, each row's term, and their sum.
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/rows.cuh"

namespace {

constexpr size_t ROWS_PER_THREAD = 4;

struct RowSum {
    ClassTargets targets;
    size_t rows;
    GridSum sum;
};

__global__ __launch_bounds__(BLOCK) void sum_weights(const RowSum job) {
    double sum = 0;
    FOR_GRID(row, job.rows) {
        const int64_t target = job.targets.checked(job.targets.given_index(row), row);
        if (target != NO_CLASS) sum += job.targets.weight<double>(target);
    }
    job.sum.add(sum);
}

__global__ __launch_bounds__(BLOCK) void sum_terms(RowSum job) {
    job.sum.divisor = job.targets.sum_divisor();
    double sum = 0;
    FOR_GRID(row, job.rows) sum += load_double(job.targets.terms, job.targets.term_datatype, row);
    job.sum.add(sum);
}

// nll_loss. The gradient has been zeroed.
__global__ void pick_scores(const RowJob job) {
    const ClassTargets &targets = job.targets;
    FOR_GRID(row, job.axis.outer * job.axis.inner) {
        const int64_t target = targets.checked(targets.given_index(row), row);
        double term = 0;
        if (target != NO_CLASS) {
            const size_t index =
                row_start(job.axis, row) + static_cast<size_t>(target) * job.axis.inner;
            const auto weight = targets.weight<double>(target);
            term = -weight * load_double(job.x, job.datatype, index);
            if (job.result)
                store_double(job.result, job.datatype, index,
                             -weight * targets.term_slope<double>(row));
        }
        store_double(targets.terms, targets.term_datatype, row, term);
    }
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

void launch_terms(Lane *lane, const ClassLoss *loss, const ClassTargets &targets, size_t rows) {
    const RowJob job = {loss->scores.data,   targets.indices ? nullptr : loss->targets.data,
                        loss->gradient.data, loss->scores.datatype,
                        loss->axis,          targets};
    const bool one_class = targets.indices && loss->smoothing == 0;
    if (loss->from_logits)
        return cuda_launch_rows(lane, one_class ? RowMode::ONE_CLASS : RowMode::SPREAD_CLASSES,
                                job);
    const uint64_t zero = 0;
    if (job.result) cuda_fill(lane, &loss->gradient, &zero);
    cuda_launch(lane, pick_scores, grid_over(rows), job);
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
    launch_terms(lane, loss, targets, rows);
    if (loss->reduced)
        cuda_launch(lane, sum_terms, grid, RowSum{targets, rows, grid_sum(lane, &loss->loss, 1)});
}

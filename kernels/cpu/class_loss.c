// cross_entropy and nll_loss. A first pass over the targets checks them and finds the mean's
// divisor, so that the pass over the scores can write the gradient too.
#include "kernels/cpu/rows.h"
#include "kernels/math/infinity.h"
#include "kernels/math/scalar.h"

typedef struct {
    Lane *lane;
    const ClassLoss *loss;
    ClassLossLoop *loop;
    double divisor;
    Split split;
    double sums[MAX_TASKS];
} ClassJob;

static inline double class_weight(const ClassLoss *loss, size_t target) {
    const Tensor *weights = &loss->weights;
    return tensor_is_present(weights) ? load_double(weights->data, weights->datatype, target) : 1;
}

static inline int64_t target_of(const ClassLoss *loss, size_t row) {
    const Tensor *targets = &loss->targets;
    return targets->datatype == DATATYPE_INT64
               ? load_integer(targets->data, DATATYPE_INT64, row)
               : load_integer(targets->data, targets->datatype, row);
}

// A UINT64 that only looks negative is out of range, not ignored.
static bool is_ignored(const ClassLoss *loss, int64_t target) {
    return target == loss->ignored_index &&
           (target >= 0 || loss->targets.datatype != DATATYPE_UINT64);
}

ClassRow class_row(const ClassLoss *loss, size_t row, double divisor) {
    const Tensor *upstream = &loss->upstream;
    ClassRow known = {.scale = 1 / divisor};
    if (tensor_is_present(upstream))
        known.scale *= load_double(upstream->data, upstream->datatype, loss->reduced ? 0 : row);
    if (datatype_is_float(loss->targets.datatype)) return known;
    const int64_t target = target_of(loss, row);
    if (is_ignored(loss, target)) return (ClassRow){.ignored = true};
    known.target = (size_t)target;
    known.weight = class_weight(loss, known.target);
    return known;
}

static double sum_of_tasks(ClassJob *job, Task *task) {
    cpu_run(job->lane, task, job, &job->split);
    double sum = 0;
    for (size_t i = 0; i < job->split.tasks; i++) sum += job->sums[i];
    return sum;
}

static void weigh_targets(void *context, size_t task) {
    ClassJob *job = context;
    const ClassLoss loss = *job->loss;
    const size_t end = task_end(&job->split, task);
    double sum = 0;
    for (size_t row = task_start(&job->split, task); row < end; row++) {
        const int64_t target = target_of(&loss, row);
        if (is_ignored(&loss, target)) continue;
        if ((uint64_t)target >= loss.axis.length) {
            cpu_record_fault(job->lane, fault_word(job->lane->position, row, FAULT_BAD_INDEX));
            break;
        }
        sum += class_weight(&loss, (size_t)target);
    }
    job->sums[task] = sum;
}

static size_t score_index(const ClassLoss *loss, size_t row, size_t target) {
    return row_start(loss->axis, row) + target * loss->axis.inner;
}

// The gradient is already 0 away from the targets.
static void place_slopes(const ClassLoss *loss, double divisor, size_t first, size_t end) {
    for (size_t row = first; row < end; row++) {
        const ClassRow known = class_row(loss, row, divisor);
        if (!known.ignored)
            store_double(loss->gradient.data, loss->scores.datatype,
                         score_index(loss, row, known.target), -known.weight * known.scale);
    }
}

// Each score is a cache miss, and the shorter this loop is, the more of them overlap.
static void pick_targets(const ClassLoss *given, double divisor, size_t first, size_t end) {
    const ClassLoss loss = *given;
    double *terms = loss.scratch;
    for (size_t row = first; row < end; row++) {
        const int64_t target = target_of(&loss, row);
        terms[row] = is_ignored(&loss, target)
                         ? 0
                         : -weighted(class_weight(&loss, (size_t)target),
                                     load_double(loss.scores.data, loss.scores.datatype,
                                                 score_index(&loss, row, (size_t)target)));
    }
    if (loss.gradient.data) place_slopes(given, divisor, first, end);
}

static void score_rows(void *context, size_t task) {
    ClassJob *job = context;
    const ClassLoss *loss = job->loss;
    const size_t first = task_start(&job->split, task);
    const size_t end = task_end(&job->split, task);
    job->loop(loss, job->divisor, first, end);
    const double *terms = loss->scratch;
    double sum = 0;
    for (size_t row = first; row < end; row++) {
        sum += terms[row];
        if (!loss->reduced) store_double(loss->loss.data, loss->loss.datatype, row, terms[row]);
    }
    job->sums[task] = sum;
}

void cpu_class_loss(Lane *lane, const ClassLoss *loss) {
    const size_t rows = loss->axis.outer * loss->axis.inner;
    // Looking a row's target up costs about as much as streaming 16 elements.
    ClassJob job = {lane, loss, pick_targets, (double)rows, split_items(rows, 16)};
    if (datatype_is_integer(loss->targets.datatype))
        job.divisor = sum_of_tasks(&job, weigh_targets);
    if (cpu_has_fault(lane)) return;
    if (!loss->averaged) job.divisor = 1;
    if (loss->from_logits) {
        job.loop = CPU_PASS(ClassLossLoop, cpu_cross_entropy_rows, lane, loss->scores.datatype);
        job.split = split_rows(loss->axis);
    } else if (loss->gradient.data) {
        lane->backend->fill(lane, &loss->gradient, &(uint64_t){0});
    }
    const double sum = sum_of_tasks(&job, score_rows);
    if (loss->reduced) store_double(loss->loss.data, loss->loss.datatype, 0, sum / job.divisor);
}

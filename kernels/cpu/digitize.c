#include "kernels/cpu/bins.h"

enum { MAX_CELLS = 16384 };

typedef struct {
    BinSearch search;
    BinLoop *loop;
    Split split;
} DigitizeJob;

static void digitize_task(void *context, size_t task) {
    const DigitizeJob *job = context;
    job->loop(&job->search, task_start(&job->split, task), task_end(&job->split, task), NULL);
}

static void histogram_task(void *context, size_t task) {
    const DigitizeJob *job = context;
    const Digitize *digitize = job->search.digitize;
    const size_t own_bins = min_size(digitize->boundary_count + 1, MAX_PRIVATE_BINS);
    Tally tally;
    tally.shared = digitize->result.data;
    memset(tally.own, 0, own_bins * sizeof *tally.own);
    job->loop(&job->search, task_start(&job->split, task), task_end(&job->split, task), &tally);
    for (size_t bin = 0; bin < own_bins; bin++)
        if (tally.own[bin] > 0)
            atomic_fetch_add_explicit(&tally.shared[bin], tally.own[bin], memory_order_relaxed);
}

static bool prepare_thresholds(Lane *lane, const Digitize *digitize) {
    for (size_t i = 0; i < digitize->boundary_count; i++) {
        const uint64_t fault = prepare_threshold(digitize, i, lane->position);
        if (fault == NO_FAULT) continue;
        cpu_record_fault(lane, fault);
        return false;
    }
    return true;
}

// Steps that halve from this add up to at least `span`.
static int32_t first_step(size_t span) {
    size_t step = span > 0;
    while (step > 0 && 2 * step <= span) step *= 2;
    return (int32_t)step;
}

static BinSearch plan_search(const Digitize *digitize, uint32_t *starts) {
    const uint32_t count = (uint32_t)digitize->boundary_count;
    if (!searches_floats(digitize->x.datatype))
        return (BinSearch){.digitize = digitize, .first_step = first_step(count)};
    const size_t cells =
        min_size(min_size(useful_cells(count), tensor_count(&digitize->x) + 1), MAX_CELLS);
    const CellTable table = cell_table(digitize->scratch, count, starts, (uint32_t)cells);
    for (uint32_t i = 0; i <= count; i++) fill_starts(&table, i);
    size_t fullest = 0;
    for (size_t cell = 0; cell < cells; cell++)
        // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): all are filled above
        fullest = max_size(fullest, starts[cell + 1] - starts[cell]);
    return (BinSearch){digitize, table, first_step(fullest)};
}

void cpu_digitize(Lane *lane, const Digitize *digitize) {
    if (!prepare_thresholds(lane, digitize)) return;
    uint32_t starts[MAX_CELLS + 1];
    const Datatype searched = searches_floats(digitize->x.datatype) ? DATATYPE_FP32 : DATATYPE_FP64;
    DigitizeJob job = {plan_search(digitize, starts), CPU_PASS(BinLoop, cpu_bins, lane, searched),
                       split_items(tensor_count(&digitize->x), 1)};
    if (digitize->histogram) memset(digitize->result.data, 0, tensor_bytes(&digitize->result));
    cpu_run(lane, digitize->histogram ? histogram_task : digitize_task, &job, &job.split);
}

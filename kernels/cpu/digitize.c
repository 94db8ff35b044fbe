#include "kernels/cpu/cpu.h"
#include "kernels/ops/bin_search.h"

enum { MAX_CELLS = 16384, BATCH = 1024, MAX_PRIVATE_BINS = 8192 };

typedef struct {
    const Digitize *digitize;
    CellTable table;
    Split split;
} DigitizeJob;

static void find_bins(const DigitizeJob *job, size_t first, size_t count, uint32_t *bins) {
    const Digitize *digitize = job->digitize;
    const void *x = digitize->x.data;
    const Datatype datatype = digitize->x.datatype;
    const CellTable table = job->table;
    if (searches_floats(datatype)) {
        for (size_t i = 0; i < count; i++)
            bins[i] = search_table(&table, load_float(x, datatype, first + i));
    } else {
        for (size_t i = 0; i < count; i++)
            bins[i] = search_exact(digitize->scratch, (uint32_t)digitize->boundary_count,
                                   load_exact(x, datatype, first + i));
    }
}

static void add_count(const Digitize *digitize, size_t bin, size_t count) {
    atomic_fetch_add_explicit((_Atomic uint64_t *)digitize->result.data + bin, count,
                              memory_order_relaxed);
}

static void digitize_task(void *context, size_t task) {
    const DigitizeJob *job = context;
    const Digitize *digitize = job->digitize;
    const Tensor result = digitize->result;
    // Threads would fight over a few bins, so each counts those for itself.
    const size_t private_bins =
        digitize->histogram ? min_size(digitize->boundary_count + 1, MAX_PRIVATE_BINS) : 0;
    size_t counts[MAX_PRIVATE_BINS];
    memset(counts, 0, private_bins * sizeof *counts);

    const size_t end = task_end(&job->split, task);
    for (size_t first = task_start(&job->split, task); first < end; first += BATCH) {
        uint32_t bins[BATCH];
        const size_t count = min_size(BATCH, end - first);
        find_bins(job, first, count, bins);
        for (size_t i = 0; i < count; i++) {
            if (!digitize->histogram)
                store_integer(result.data, result.datatype, first + i, bins[i]);
            else if (bins[i] < private_bins)
                counts[bins[i]]++;
            else
                add_count(digitize, bins[i], 1);
        }
    }
    for (size_t bin = 0; bin < private_bins; bin++)
        if (counts[bin] > 0) add_count(digitize, bin, counts[bin]);
}

void cpu_digitize(Lane *lane, const Digitize *digitize) {
    const uint32_t count = (uint32_t)digitize->boundary_count;
    for (size_t i = 0; i < count; i++) {
        const uint64_t fault = prepare_threshold(digitize, i, lane->step);
        if (fault == NO_FAULT) continue;
        cpu_record_fault(lane, fault);
        return;
    }
    const size_t elements = tensor_count(&digitize->x);
    DigitizeJob job = {.digitize = digitize, .split = split_items(elements, 1)};
    uint32_t starts[MAX_CELLS + 1];
    if (searches_floats(digitize->x.datatype)) {
        const size_t cells = min_size(min_size(useful_cells(count), elements + 1), MAX_CELLS);
        job.table = cell_table(digitize->scratch, count, starts, (uint32_t)cells);
        for (uint32_t i = 0; i <= count; i++) fill_starts(&job.table, i);
    }
    if (digitize->histogram) memset(digitize->result.data, 0, tensor_bytes(&digitize->result));
    cpu_run(lane, digitize_task, &job, &job.split);
}

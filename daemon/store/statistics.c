#include "daemon/store/statistics.h"

#include "protocol/shape.h"

#include <stdlib.h>

void statistics_add_success(ModelStatistics *statistics, const Nanoseconds phases[PHASE_COUNT]) {
    for (int i = 0; i < PHASE_COUNT; i++) statistics->phases[i] += phases[i];
    statistics->successes++;
    atomic_store_explicit(&statistics->last_inference, clock_read(CLOCK_REALTIME) / MILLISECOND,
                          memory_order_relaxed);
}

void statistics_add_failure(ModelStatistics *statistics, Nanoseconds duration) {
    statistics->failed_time += duration;
    statistics->failures++;
}

static int ceiling_log2(size_t number) {
    return number > 1 ? 64 - __builtin_clzll(number - 1) : 0;
}

static size_t index_of_size(size_t most_rows, size_t rows) {
    if (rows <= most_rows) return rows;
    return most_rows + 1 + (size_t)(ceiling_log2(rows) - ceiling_log2(most_rows + 1));
}

size_t batch_size_at(const BatchStatistics *batches, size_t index) {
    const size_t most = batches->most_rows;
    return index <= most ? index : (size_t)1 << (ceiling_log2(most + 1) + (int)(index - most - 1));
}

Status statistics_expect_batches(ModelStatistics *statistics, size_t most_rows) {
    const size_t count = index_of_size(most_rows, MAX_ELEMENTS) + 1;
    statistics->batches = calloc(1, sizeof(BatchStatistics) + count * sizeof(SizeStatistics));
    if (!statistics->batches) return fail_out_of_host_memory();
    statistics->batches->most_rows = most_rows;
    statistics->batches->size_count = count;
    return STATUS_OK;
}

size_t statistics_bytes(const ModelStatistics *statistics) {
    const BatchStatistics *batches = statistics->batches;
    return batches ? sizeof *batches + batches->size_count * sizeof(SizeStatistics) : 0;
}

void statistics_add_execution(ModelStatistics *statistics, size_t rows,
                              const Nanoseconds phases[PHASE_COUNT]) {
    BatchStatistics *batches = statistics->batches;
    SizeStatistics *size = &batches->sizes[index_of_size(batches->most_rows, rows)];
    for (int i = 0; i < PHASE_COUNT; i++) size->phases[i] += phases[i];
    size->count++;
}

int64_t statistics_rows(const ModelStatistics *statistics) {
    return statistics->batches ? statistics->batches->rows : statistics->successes;
}

int64_t statistics_executions(const ModelStatistics *statistics) {
    const BatchStatistics *batches = statistics->batches;
    if (!batches) return statistics->successes;
    int64_t count = 0;
    for (size_t i = 0; i < batches->size_count; i++) count += batches->sizes[i].count;
    return count;
}

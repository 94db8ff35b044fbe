// A model's figures, as Triton's statistics extension has them.
#pragma once

#include "daemon/scheduler/ticket.h"

#include <stdatomic.h>
#include <stddef.h>

typedef enum { PHASE_QUEUE, PHASE_INPUT, PHASE_INFER, PHASE_OUTPUT, PHASE_COUNT } Phase;

// Of the executions of one size that succeeded.
typedef struct {
    _Atomic int64_t count;
    _Atomic Nanoseconds phases[PHASE_COUNT];
} SizeStatistics;

typedef struct {
    _Atomic int64_t rows; // of the calls that succeeded
    size_t most_rows;
    size_t size_count;
    SizeStatistics sizes[]; // one for each up to the most, and then for each power of two
} BatchStatistics;

typedef struct {
    _Atomic int64_t successes;
    _Atomic Nanoseconds phases[PHASE_COUNT]; // of the successes
    _Atomic int64_t failures;
    _Atomic Nanoseconds failed_time;
    _Atomic int64_t last_inference; // in milliseconds since 1970
    Tally tally;
    BatchStatistics *batches; // NULL unless its calls are batched; the owner frees it
} ModelStatistics;

void statistics_add_success(ModelStatistics *statistics, const Nanoseconds phases[PHASE_COUNT]);
void statistics_add_failure(ModelStatistics *statistics, Nanoseconds duration);

Status statistics_expect_batches(ModelStatistics *statistics, size_t most_rows);
size_t statistics_bytes(const ModelStatistics *statistics);
void statistics_add_execution(ModelStatistics *statistics, size_t rows,
                              const Nanoseconds phases[PHASE_COUNT]);
// The rows of the executions that `sizes[index]` counts, or the most that they have.
size_t batch_size_at(const BatchStatistics *batches, size_t index);

// Where calls are not batched, each counts as one of both.
int64_t statistics_rows(const ModelStatistics *statistics);
int64_t statistics_executions(const ModelStatistics *statistics);

// A model's figures, as Triton's statistics extension has them.
#pragma once

#include "daemon/scheduler/ticket.h"

#include <stdatomic.h>

typedef enum { PHASE_QUEUE, PHASE_INPUT, PHASE_INFER, PHASE_OUTPUT, PHASE_COUNT } Phase;

typedef struct {
    _Atomic int64_t successes;
    _Atomic Nanoseconds phases[PHASE_COUNT]; // of the successes
    _Atomic int64_t failures;
    _Atomic Nanoseconds failed_time;
    _Atomic int64_t last_inference; // in milliseconds since 1970
    Tally tally;
} ModelStatistics;

void statistics_add_success(ModelStatistics *statistics, const Nanoseconds phases[PHASE_COUNT]);
void statistics_add_failure(ModelStatistics *statistics, Nanoseconds duration);

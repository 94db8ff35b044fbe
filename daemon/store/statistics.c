#include "daemon/store/statistics.h"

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

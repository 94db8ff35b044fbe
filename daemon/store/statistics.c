#include "daemon/store/statistics.h"

#include <inttypes.h>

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

static void print_duration(Text *text, const char *name, int64_t count, Nanoseconds time) {
    text_printf(text, "\"%s\":{\"count\":%" PRId64 ",\"ns\":%" PRId64 "},", name, count, time);
}

void statistics_print(Text *text, const char *model, const ModelStatistics *statistics) {
    static const char *const names[PHASE_COUNT] = {"queue", "compute_input", "compute_infer",
                                                   "compute_output"};
    // Read once: perf_analyzer insists that the phases have equal counts.
    const int64_t successes = statistics->successes;
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, model);
    text_printf(text,
                ",\"version\":\"1\",\"last_inference\":%" PRId64 ",\"inference_count\":%" PRId64
                ",\"execution_count\":%" PRId64 ",\"inference_stats\":{",
                (int64_t)statistics->last_inference, successes, successes);
    Nanoseconds total = 0;
    for (int i = 0; i < PHASE_COUNT; i++) {
        const Nanoseconds time = statistics->phases[i];
        print_duration(text, names[i], successes, time);
        total += time;
    }
    print_duration(text, "success", successes, total);
    print_duration(text, "fail", statistics->failures, statistics->failed_time);
    text_append_string(text, "\"cache_hit\":{\"count\":0,\"ns\":0},"
                             "\"cache_miss\":{\"count\":0,\"ns\":0}},\"batch_stats\":[]}");
}

// A model's figures, as Triton's statistics extension has them.
#include "daemon/http/routes.h"
#include "daemon/service/models.h"

#include <inttypes.h>

static const char *const names[PHASE_COUNT] = {"queue", "compute_input", "compute_infer",
                                               "compute_output"};

static void print_duration(Text *text, const char *name, int64_t count, Nanoseconds time) {
    text_printf(text, "\"%s\":{\"count\":%" PRId64 ",\"ns\":%" PRId64 "},", name, count, time);
}

static void print_size(Text *text, size_t rows, int64_t count, const _Atomic Nanoseconds *phases) {
    if (count == 0) return;
    text_separate(text);
    text_append_string(text, "{");
    for (int i = PHASE_INPUT; i < PHASE_COUNT; i++)
        print_duration(text, names[i], count, phases[i]);
    text_printf(text, "\"batch_size\":%zu}", rows);
}

static void print_batches(Text *text, const ModelStatistics *statistics, int64_t successes) {
    const BatchStatistics *batches = statistics->batches;
    if (!batches) print_size(text, 1, successes, statistics->phases);
    for (size_t i = 0; batches && i < batches->size_count; i++)
        print_size(text, batch_size_at(batches, i), batches->sizes[i].count,
                   batches->sizes[i].phases);
}

static void print_model(void *context, const char *model, const ModelStatistics *statistics) {
    Text *text = context;
    // Read once: perf_analyzer insists that the phases have equal counts.
    const int64_t successes = statistics->successes;
    text_separate(text);
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, model);
    text_printf(text,
                ",\"version\":\"1\",\"last_inference\":%" PRId64 ",\"inference_count\":%" PRId64
                ",\"execution_count\":%" PRId64 ",\"inference_stats\":{",
                (int64_t)statistics->last_inference, statistics_rows(statistics),
                statistics_executions(statistics));
    Nanoseconds total = 0;
    for (int i = 0; i < PHASE_COUNT; i++) {
        const Nanoseconds time = statistics->phases[i];
        print_duration(text, names[i], successes, time);
        total += time;
    }
    print_duration(text, "success", successes, total);
    print_duration(text, "fail", statistics->failures, statistics->failed_time);
    text_append_string(text, "\"cache_hit\":{\"count\":0,\"ns\":0},"
                             "\"cache_miss\":{\"count\":0,\"ns\":0}},\"batch_stats\":[");
    print_batches(text, statistics, successes);
    text_append_string(text, "]}");
}

Status get_model_statistics(Exchange *exchange) {
    Text *text = reply_text(exchange);
    text_append_string(text, "{\"model_stats\":[");
    if (exchange->name) {
        FoundModel model;
        TRY(model_find(exchange->context.tenant, exchange->name, &model));
        print_model(text, exchange->name, model.statistics);
        stored_program_release(model.stored);
    } else {
        models_visit(exchange->context.tenant, print_model, text);
    }
    text_append_string(text, "]}");
    return STATUS_OK;
}

// A model's figures, as Triton's statistics extension has them.
#include "daemon/http/routes.h"
#include "daemon/service/models.h"

#include <inttypes.h>

static void print_duration(Text *text, const char *name, int64_t count, Nanoseconds time) {
    text_printf(text, "\"%s\":{\"count\":%" PRId64 ",\"ns\":%" PRId64 "},", name, count, time);
}

static void print_model(void *context, const char *model, const ModelStatistics *statistics) {
    Text *text = context;
    static const char *const names[PHASE_COUNT] = {"queue", "compute_input", "compute_infer",
                                                   "compute_output"};
    // Read once: perf_analyzer insists that the phases have equal counts.
    const int64_t successes = statistics->successes;
    text_separate(text);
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

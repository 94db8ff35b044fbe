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

static void print_model(void *context, const char *model, const ModelVersion *version,
                        const ModelStatistics *statistics) {
    Text *text = context;
    // Read once: perf_analyzer insists that the phases have equal counts.
    const int64_t successes = statistics->successes;
    text_separate(text);
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, model);
    text_printf(text,
                ",\"version\":\"%" PRIu64 "\",\"last_inference\":%" PRId64
                ",\"inference_count\":%" PRId64 ",\"execution_count\":%" PRId64
                ",\"inference_stats\":{",
                version ? version->number : LIVE_VERSION, (int64_t)statistics->last_inference,
                statistics_rows(statistics), statistics_executions(statistics));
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

// With no number, each version's.
static Status print_named(Text *text, Tenant *tenant, const char *name, uint64_t number) {
    FoundModel found = {0};
    TRY(model_find(tenant, name, number, &found));
    registry_lock(&tenant->models);
    const Model *model = number == NEWEST_VERSION ? tenant_model(tenant, name) : NULL;
    for (size_t i = 0; model && i < model->version_count; i++)
        print_model(text, name, model->versions[i], &model->versions[i]->statistics);
    registry_unlock(&tenant->models);
    if (!model) print_model(text, name, found.version, found.statistics);
    found_model_release(&found);
    return STATUS_OK;
}

Status get_model_statistics(Exchange *exchange) {
    Text *text = reply_text(exchange);
    text_append_string(text, "{\"model_stats\":[");
    if (exchange->name) {
        TRY(print_named(text, exchange->context.tenant, exchange->name, exchange->version));
    } else {
        models_visit(exchange->context.tenant, print_model, text);
    }
    text_append_string(text, "]}");
    return STATUS_OK;
}

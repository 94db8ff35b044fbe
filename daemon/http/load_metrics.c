#include "daemon/http/load_metrics.h"

#include "daemon/http/prometheus.h"
#include "daemon/service/models.h"
#include "protocol/number_text.h"

#include <inttypes.h>

enum { QUEUED, RUNNING, QUEUE_TIME, DEVICE_TIME, TALLY_FAMILIES };
enum { OF_TENANT = 0, OF_MODEL = TALLY_FAMILIES };
enum { CALLS = 2 * TALLY_FAMILIES, FAILURES, BATCH_ROWS };

static const struct {
    const char *name;
    const char *type;
    const char *help;
} families[LOAD_FAMILIES] = {
    {"queued_calls", "gauge", "Waiting for the device, a lock or a batch."},
    {"running_calls", "gauge", "On the device, alone or in a batch."},
    {"queue_seconds_total", "counter", "That calls have waited."},
    {"device_seconds_total", "counter", "Of the device's time."},
    {"model_queued_calls", "gauge", "Waiting for the device, a lock or a batch."},
    {"model_running_calls", "gauge", "On the device, alone or in a batch."},
    {"model_queue_seconds_total", "counter", "That calls have waited."},
    {"model_device_seconds_total", "counter", "Of the device's time."},
    {"model_calls_total", "counter", "Calls that succeeded."},
    {"model_failures_total", "counter", "Calls that failed."},
    {"model_batch_rows", "histogram", "In each run of a batched model, without the padding."},
};

typedef struct {
    LoadMetrics *metrics;
    Labels tenant;
} Visit;

void load_metrics_open(LoadMetrics *metrics, Meter meter) {
    for (size_t i = 0; i < LOAD_FAMILIES; i++) metrics->families[i] = (Text){.meter = meter};
}

static void add_sample(LoadMetrics *metrics, size_t family, const Labels *labels, double value) {
    text_printf(&metrics->families[family], "tensord_%s{%s} %.15g\n", families[family].name,
                labels->text, value);
}

static void add_tally(LoadMetrics *metrics, size_t first, const Labels *labels,
                      const Tally *tally) {
    add_sample(metrics, first + QUEUED, labels, (double)tally->queued);
    add_sample(metrics, first + RUNNING, labels, (double)tally->running);
    add_sample(metrics, first + QUEUE_TIME, labels, (double)tally->queue_time / SECOND);
    add_sample(metrics, first + DEVICE_TIME, labels, (double)tally->device_time / SECOND);
}

// Its bounds are the powers of two that a batch can reach.
static void add_batches(Text *text, const Labels *labels, const BatchStatistics *batches) {
    const char *name = families[BATCH_ROWS].name;
    int64_t count = 0;
    size_t size = 0;
    for (size_t bound = 1; bound < 2 * batches->most_rows; bound *= 2) {
        for (; batch_size_at(batches, size) <= bound; size++) count += batches->sizes[size].count;
        text_printf(text, "tensord_%s_bucket{%s,le=\"%zu\"} %" PRId64 "\n", name, labels->text,
                    bound, count);
    }
    for (; size < batches->size_count; size++) count += batches->sizes[size].count;
    text_printf(text, "tensord_%s_bucket{%s,le=\"+Inf\"} %" PRId64 "\n", name, labels->text, count);
    text_printf(text, "tensord_%s_sum{%s} %" PRId64 "\n", name, labels->text,
                (int64_t)batches->rows);
    text_printf(text, "tensord_%s_count{%s} %" PRId64 "\n", name, labels->text, count);
}

static bool has_been_called(const ModelStatistics *statistics) {
    const Tally *tally = &statistics->tally;
    return tally->queued > 0 || tally->running > 0 || tally->device_time > 0 ||
           statistics->successes > 0 || statistics->failures > 0;
}

static void add_model(void *context, const char *name, const ModelVersion *version,
                      const ModelStatistics *statistics) {
    const Visit *visit = context;
    LoadMetrics *metrics = visit->metrics;
    if (!has_been_called(statistics)) return;
    Labels labels = visit->tenant;
    labels_add(&labels, "model", name);
    if (version && !version_is_live(version)) {
        char number[MAX_NUMBER_TEXT];
        *number_print_uint64(number, version->number) = '\0';
        labels_add(&labels, "version", number);
    }
    add_tally(metrics, OF_MODEL, &labels, &statistics->tally);
    add_sample(metrics, CALLS, &labels, (double)statistics->successes);
    add_sample(metrics, FAILURES, &labels, (double)statistics->failures);
    if (statistics->batches)
        add_batches(&metrics->families[BATCH_ROWS], &labels, statistics->batches);
}

void load_metrics_add(LoadMetrics *metrics, const Account *account) {
    const Tenant *tenant = &account->tenant;
    Visit visit = {metrics};
    labels_add(&visit.tenant, "tenant", account->name);
    add_tally(metrics, OF_TENANT, &visit.tenant, &tenant->queue.tally);
    models_visit((Tenant *)tenant, add_model, &visit);
    // A stored program may have this name too.
    labels_add(&visit.tenant, "steps", "inline");
    add_model(&visit, STEPS_MODEL, NULL, &tenant->steps_statistics);
}

void load_metrics_append(LoadMetrics *metrics, Text *text) {
    for (size_t i = 0; i < LOAD_FAMILIES; i++) {
        Text *samples = &metrics->families[i];
        print_family(text, families[i].name, families[i].type, families[i].help);
        text->failed |= samples->failed;
        text->was_refused |= samples->was_refused;
        text_append(text, samples->data, samples->size);
        text_free(samples);
    }
}

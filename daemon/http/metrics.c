#include "daemon/http/metrics.h"

#include "daemon/http/load_metrics.h"
#include "daemon/http/prometheus.h"
#include "daemon/http/routes.h"
#include "daemon/service/models.h"

#include <inttypes.h>
#include <math.h>

static const Nanoseconds latency_bounds[LATENCY_BUCKETS] = {
    25000,    50000,    100000,    250000,    500000,    1000000,    2500000,    5000000,
    10000000, 25000000, 100000000, 250000000, 500000000, 1000000000, 2500000000, 10000000000};

void traffic_add_request(RouteTraffic *route, Status status, Nanoseconds latency) {
    size_t bucket = 0;
    while (bucket < LATENCY_BUCKETS && latency > latency_bounds[bucket]) bucket++;
    route->replies[status]++;
    route->latencies[bucket]++;
    route->nanoseconds += (uint64_t)latency;
}

static void print_single(Text *text, const char *name, const char *type, const char *help,
                         const Labels *labels, double value) {
    if (isnan(value)) return;
    print_family(text, name, type, help);
    text_printf(text, "tensord_%s{%s} %.17g\n", name, labels->text, value);
}

static Labels tenant_labels(const Account *account) {
    Labels labels = {0};
    labels_add(&labels, "tenant", account->name);
    return labels;
}

static Labels route_labels(const Account *account, size_t index) {
    Labels labels = tenant_labels(account);
    const size_t length = strlen(labels.text);
    snprintf(labels.text + length, sizeof labels.text - length, ",method=\"%s\",route=\"%s\"",
             route_at(index)->method, route_at(index)->pattern);
    return labels;
}

// The accounts whose figures are shown.
typedef struct {
    Text *text;
    const Service *service;
    const Account *only;
} Page;

// Requests without a token count under an empty name, first.
static const Account *next_shown(const Page *page, const Account *previous) {
    const Accounts *accounts = &page->service->accounts;
    if (page->only) return previous ? NULL : page->only;
    if (!previous) return accounts->anonymous;
    return previous == accounts->anonymous && previous != accounts->first ? accounts->first
                                                                          : previous->next;
}

static void print_each(const Page *page, void (*print)(const Page *page, const Account *account)) {
    for (const Account *account = NULL; (account = next_shown(page, account));)
        print(page, account);
}

static void print_requests(const Page *page, const Account *account) {
    for (size_t route = 0; route < route_count(); route++) {
        for (int status = 0; status < STATUS_COUNT; status++) {
            const uint64_t count = account->traffic.routes[route].replies[status];
            if (count == 0) continue;
            text_printf(page->text,
                        "tensord_requests_total{%s,status=\"%u\",code=\"%s\"} %" PRIu64 "\n",
                        route_labels(account, route).text, status_http((Status)status),
                        status_code((Status)status), count);
        }
    }
}

#define LATENCY "request_duration_seconds"

static void print_histogram(Text *text, const RouteTraffic *route, const char *labels) {
    uint64_t count = 0;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        count += route->latencies[i];
        text_printf(text, "tensord_" LATENCY "_bucket{%s,le=\"%g\"} %" PRIu64 "\n", labels,
                    (double)latency_bounds[i] / SECOND, count);
    }
    count += route->latencies[LATENCY_BUCKETS];
    text_printf(text, "tensord_" LATENCY "_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", labels, count);
    text_printf(text, "tensord_" LATENCY "_sum{%s} %.9f\n", labels,
                (double)route->nanoseconds / SECOND);
    text_printf(text, "tensord_" LATENCY "_count{%s} %" PRIu64 "\n", labels, count);
}

static void print_latencies(const Page *page, const Account *account) {
    for (size_t i = 0; i < route_count(); i++)
        if (account->traffic.routes[i].nanoseconds > 0)
            print_histogram(page->text, &account->traffic.routes[i], route_labels(account, i).text);
}

static void print_inferences(const Page *page, const Account *account) {
    for (size_t i = 0; i < built_in_count(); i++) {
        const int64_t count = account->tenant.statistics[i].successes;
        if (count == 0) continue;
        text_printf(page->text, "tensord_inferences_total{%s,model=\"%s\"} %" PRId64 "\n",
                    tenant_labels(account).text, built_in_name(i), count);
    }
}

static void print_totals(const Page *page) {
    static const struct {
        const char *name;
        const char *type;
        size_t counter;
        const char *help;
    } totals[] = {
        {"received_bytes_total", "counter", offsetof(Account, traffic.received_bytes),
         "Request bodies, as they were sent."},
        {"sent_bytes_total", "counter", offsetof(Account, traffic.sent_bytes), "Reply bodies."},
        {"slow_calls_total", "counter", offsetof(Account, traffic.slow_calls),
         "Calls that took longer than --slow-request."},
        {"memory_used_bytes", "gauge", offsetof(Account, tenant.memory_used),
         "Tensors, optimizer state and scratch."},
        {"memory_limit_bytes", "gauge", offsetof(Account, tenant.memory_limit),
         "The most that may be used."},
        {"host_memory_used_bytes", "gauge", offsetof(Account, tenant.host_used),
         "Names, plans, JSON, bodies and replies; on the CPU, tensors too."},
        {"host_memory_limit_bytes", "gauge", offsetof(Account, tenant.host_limit),
         "The most of those that may be used."},
        {"tensors", "gauge", offsetof(Account, tenant.tensor_count), "Resident tensors."},
        {"optimizer_steps_total", "counter", offsetof(Account, tenant.steps_applied),
         "Optimizer steps applied."},
        {"plans_made_total", "counter", offsetof(Account, tenant.plans.made),
         "Calls that had to be planned."},
        {"plans_reused_total", "counter", offsetof(Account, tenant.plans.reused),
         "Calls that found their plan."},
        {"plan_replays_total", "counter", offsetof(Account, tenant.plans.replays),
         "Runs of a recording, which on a GPU is a CUDA graph."},
        {"plan_cache_bytes", "gauge", offsetof(Account, tenant.cache.bytes),
         "Host memory that graphs and plans take."},
        {"plan_cache_evictions_total", "counter", offsetof(Account, tenant.cache.evictions),
         "Graphs and plans that gave way."},
    };
    for (size_t i = 0; i < COUNT_OF(totals); i++) {
        print_family(page->text, totals[i].name, totals[i].type, totals[i].help);
        for (const Account *account = NULL; (account = next_shown(page, account));) {
            const uint64_t value = *(const Counter *)((const char *)account + totals[i].counter);
            if (account->name[0])
                text_printf(page->text, "tensord_%s{%s} %" PRIu64 "\n", totals[i].name,
                            tenant_labels(account).text, value);
        }
    }
}

static void print_load(const Page *page) {
    LoadMetrics metrics;
    load_metrics_open(&metrics, page->text->meter);
    for (const Account *account = NULL; (account = next_shown(page, account));)
        if (account->name[0]) load_metrics_add(&metrics, account);
    load_metrics_append(&metrics, page->text);
}

static void print_checkpoints(const Page *page, const Labels *labels) {
    Text *text = page->text;
    const CheckpointFigures figures = checkpointer_figures(page->service->checkpointer);
    print_single(text, "checkpoint_age_seconds", "gauge", "Since the last of all tenants.", labels,
                 figures.age_seconds);
    print_single(text, "checkpoint_failures_total", "counter", "Checkpoints that failed.", labels,
                 (double)figures.failures);
    print_single(text, "log_failed", "gauge", "1 if changes are refused until a restart.", labels,
                 figures.log_has_failed);
    if (page->only) return;
    print_single(text, "checkpoints_total", "counter", "Checkpoints written.", labels,
                 (double)figures.successes);
    print_single(text, "checkpoint_unsaved_changes", "gauge",
                 "Deferred ones, which a crash would lose.", labels,
                 (double)figures.unsaved_changes);
    print_single(text, "checkpoint_duration_seconds", "gauge", "Of the last.", labels,
                 figures.last_duration_seconds);
    print_single(text, "checkpoint_written_bytes_total", "counter", "Written by checkpoints.",
                 labels, (double)figures.written_bytes);
    print_single(text, "log_syncs_total", "counter", "Each serves all changes that were waiting.",
                 labels, (double)figures.log_syncs);
    print_single(text, "log_written_bytes_total", "counter", "Of records and their data.", labels,
                 (double)figures.log_written_bytes);
    print_single(text, "log_replay_seconds", "gauge", "About what a start after a crash would add.",
                 labels, figures.log_replay_seconds);
}

static void print_process(const Page *page) {
    Text *text = page->text;
    const Service *service = page->service;
    Backend *backend = service->device.backend;
    Labels labels;
    snprintf(labels.text, sizeof labels.text, "device=\"%s\"", backend->name);
    if (service->checkpointer) print_checkpoints(page, &labels);
    if (page->only) return;
    print_single(text, "connections", "gauge", "Open connections.", &labels,
                 (double)service->connections);
    print_single(text, "requests_in_flight", "gauge", "Requests being received or answered.",
                 &labels, (double)service->requests_in_flight);
    print_single(text, "process_host_memory_used_bytes", "gauge", "By all tenants.", &labels,
                 (double)service->device.host_used);
    print_single(text, "process_host_memory_limit_bytes", "gauge", "For all tenants.", &labels,
                 (double)service->device.host_limit);
    if (!backend->read_figures) return;
    const DeviceFigures gpu = backend->read_figures(backend);
    print_single(text, "gpu_utilization_ratio", "gauge", "The time in which any kernel ran.",
                 &labels, gpu.utilization);
    print_single(text, "gpu_memory_used_bytes", "gauge", "By all processes.", &labels,
                 gpu.memory_used_bytes);
    print_single(text, "gpu_power_watts", "gauge", "Power drawn.", &labels, gpu.power_watts);
    print_single(text, "gpu_temperature_celsius", "gauge", "Of the chip.", &labels,
                 gpu.temperature_celsius);
}

void metrics_print(Text *text, const Service *service, const Account *only) {
    const Page page = {text, service, only};
    print_family(text, "requests_total", "counter", "Requests answered.");
    print_each(&page, print_requests);
    print_family(text, LATENCY, "histogram", "From a request's headers until its reply is ready.");
    print_each(&page, print_latencies);
    print_family(text, "inferences_total", "counter", "Calls of a built-in model that succeeded.");
    print_each(&page, print_inferences);
    print_totals(&page);
    print_load(&page);
    print_process(&page);
}

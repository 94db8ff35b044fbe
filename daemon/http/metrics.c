#include "daemon/http/metrics.h"

#include "daemon/http/routes.h"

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

typedef struct {
    char text[512];
} Labels;

static void print_family(Text *text, const char *name, const char *type, const char *help) {
    text_printf(text, "# HELP tensord_%s %s\n# TYPE tensord_%s %s\n", name, help, name, type);
}

static void print_single(Text *text, const char *name, const char *type, const char *help,
                         const Labels *labels, double value) {
    if (isnan(value)) return;
    print_family(text, name, type, help);
    text_printf(text, "tensord_%s{%s} %.17g\n", name, labels->text, value);
}

static Labels route_labels(const Account *account, size_t index) {
    Labels labels;
    snprintf(labels.text, sizeof labels.text, "tenant=\"%s\",method=\"%s\",route=\"%s\"",
             account->tenant.name, route_at(index)->method, route_at(index)->pattern);
    return labels;
}

static void print_requests(Text *text, const Account *account) {
    print_family(text, "requests_total", "counter", "Requests answered.");
    for (size_t route = 0; route < route_count(); route++) {
        for (int status = 0; status < STATUS_COUNT; status++) {
            const uint64_t count = account->traffic.routes[route].replies[status];
            if (count == 0) continue;
            text_printf(text, "tensord_requests_total{%s,status=\"%u\",code=\"%s\"} %" PRIu64 "\n",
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

static void print_latencies(Text *text, const Account *account) {
    print_family(text, LATENCY, "histogram", "From a request's headers until its reply is ready.");
    for (size_t i = 0; i < route_count(); i++)
        if (account->traffic.routes[i].nanoseconds > 0)
            print_histogram(text, &account->traffic.routes[i], route_labels(account, i).text);
}

static void print_inferences(Text *text, const Models *models, const Account *account) {
    print_family(text, "inferences_total", "counter", "Calls of a model that succeeded.");
    for (size_t i = 0; i < models->count; i++) {
        const int64_t count = account->statistics[i].successes;
        if (count == 0) continue;
        text_printf(text, "tensord_inferences_total{tenant=\"%s\",model=\"%s\"} %" PRId64 "\n",
                    account->tenant.name, models->items[i].name, count);
    }
}

static void print_totals(Text *text, const Account *account) {
    const Tenant *tenant = &account->tenant;
    Labels labels;
    snprintf(labels.text, sizeof labels.text, "tenant=\"%s\"", tenant->name);
    print_single(text, "received_bytes_total", "counter", "Request bodies, as they were sent.",
                 &labels, (double)account->traffic.received_bytes);
    print_single(text, "sent_bytes_total", "counter", "Reply bodies.", &labels,
                 (double)account->traffic.sent_bytes);
    print_single(text, "memory_used_bytes", "gauge",
                 "Tensors, optimizer state and requests in flight.", &labels,
                 (double)tenant->memory_used);
    print_single(text, "memory_limit_bytes", "gauge", "The most that may be used.", &labels,
                 (double)tenant->memory_limit);
    print_single(text, "optimizer_steps_total", "counter", "Optimizer steps applied.", &labels,
                 (double)tenant->steps_applied);
}

static void print_process(Text *text, const Service *service) {
    Backend *backend = service->device.backend;
    Labels labels;
    snprintf(labels.text, sizeof labels.text, "device=\"%s\"", backend->name);
    print_single(text, "connections", "gauge", "Open connections.", &labels,
                 (double)service->connections);
    print_single(text, "requests_in_flight", "gauge", "Requests being received or answered.",
                 &labels, (double)service->requests_in_flight);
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

void metrics_print(Text *text, const Service *service, const Account *account) {
    print_requests(text, account);
    print_latencies(text, account);
    print_inferences(text, &service->models, account);
    print_totals(text, account);
    print_process(text, service);
}

// Queues, batches and device time, from two readings of /metrics.
#include "clients/cli/command.h"
#include "clients/cli/table.h"
#include "protocol/element.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PREFIX "tensord_"
#define MODEL_PREFIX "model_"

// An object for each tenant and model, by its labels' text, with its labels and its samples.
typedef struct {
    json_t *loads;
    double time;
} Reading;

// Reads `key="value"` and any comma. Returns what follows, or NULL if that is not what is there.
static const char *read_label(const char *at, json_t *load) {
    const size_t key_length = strcspn(at, "=");
    if (!starts_with(at + key_length, "=\"")) return NULL;
    Text value = {0};
    const char *end = at + key_length + 2;
    for (; *end && *end != '"'; end++) {
        end += *end == '\\' && end[1];
        text_append(&value, end, 1);
    }
    json_object_setn_new(load, at, key_length, json_string(value.data ? value.data : ""));
    text_free(&value);
    return *end ? end + 1 + (end[1] == ',') : NULL;
}

static bool is_of_load(const char *name) {
    static const char *const names[] = {
        "queued_calls", "running_calls",  "queue_seconds_total", "device_seconds_total",
        "calls_total",  "batch_rows_sum", "batch_rows_count"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0) return true;
    return false;
}

static double number_at(const json_t *load, const char *key) {
    return json_number_value(json_object_get(load, key));
}

static void read_sample(json_t *loads, char *line) {
    char *labels = strchr(line, '{');
    char *end = strrchr(line, '}');
    if (!starts_with(line, PREFIX) || !labels || !end || end < labels) return;
    *labels++ = *end++ = '\0';
    const char *name = line + strlen(PREFIX);
    if (starts_with(name, MODEL_PREFIX)) name += strlen(MODEL_PREFIX);
    if (!is_of_load(name)) return;
    json_t *load = json_object_get(loads, labels);
    if (!load) {
        load = json_object();
        for (const char *at = labels; at && *at;) at = read_label(at, load);
        if (json_object_set_new(loads, labels, load) != 0) return;
    }
    json_object_set_new(load, name, json_real(strtod(end, NULL)));
}

static Status take_reading(Invocation *invocation, Reading *reading) {
    TensordReply *reply = NULL;
    TRY(checked(invocation,
                tensord_request(invocation->client, &(TensordRequest){"GET", "/metrics"}, &reply)));
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *reading = (Reading){json_object(), (double)now.tv_sec + 1e-9 * (double)now.tv_nsec};
    char *text = strndup(reply->body, reply->size);
    tensord_free(reply);
    if (!text) return fail_out_of_host_memory();
    for (char *rest = text; rest;) read_sample(reading->loads, strsep(&rest, "\n"));
    free(text);
    return STATUS_OK;
}

// A program that was stored again counts from 0.
static double increase(const json_t *before, const json_t *after, const char *key) {
    const double change = number_at(after, key) - number_at(before, key);
    return change < 0 ? number_at(after, key) : change;
}

static json_t *mean(double sum, double count) {
    return count > 0 ? json_real(sum / count) : json_null();
}

static json_t *describe(const json_t *before, const json_t *after, double calls, double seconds) {
    return json_pack("{ss sO? sI sI sf so so sf}", "tenant", string_at(after, "tenant"), "model",
                     json_object_get(after, "model"), "queued",
                     (json_int_t)number_at(after, "queued_calls"), "running",
                     (json_int_t)number_at(after, "running_calls"), "calls_per_second",
                     calls / seconds, "batch_rows",
                     mean(increase(before, after, "batch_rows_sum"),
                          increase(before, after, "batch_rows_count")),
                     "queue_seconds", mean(increase(before, after, "queue_seconds_total"), calls),
                     "device_share", increase(before, after, "device_seconds_total") / seconds);
}

static bool is_idle(const json_t *row) {
    return number_at(row, "queued") + number_at(row, "running") +
               number_at(row, "calls_per_second") + number_at(row, "device_share") ==
           0;
}

static void insert_by_device_share(json_t *rows, json_t *row) {
    size_t place = 0;
    while (place < json_array_size(rows) &&
           number_at(json_array_get(rows, place), "device_share") >= number_at(row, "device_share"))
        place++;
    json_array_insert_new(rows, place, row);
}

// A row for each tenant, with those of its busy models under "models".
static json_t *compare(const Reading *before, const Reading *after) {
    const double seconds = after->time - before->time;
    json_t *models = json_object(); // by tenant
    json_t *calls = json_object();
    json_t *tenants = json_array();
    const char *labels = NULL;
    json_t *load = NULL;
    json_object_foreach(after->loads, labels, load) {
        const json_t *earlier = json_object_get(before->loads, labels);
        const char *tenant = string_at(load, "tenant");
        if (!json_object_get(models, tenant)) json_object_set_new(models, tenant, json_array());
        if (!json_object_get(load, "model")) continue;
        const double count = increase(earlier, load, "calls_total");
        json_object_set_new(calls, tenant, json_real(number_at(calls, tenant) + count));
        json_t *row = describe(earlier, load, count, seconds);
        if (is_idle(row))
            json_decref(row);
        else
            insert_by_device_share(json_object_get(models, tenant), row);
    }
    json_object_foreach(after->loads, labels, load) {
        if (json_object_get(load, "model")) continue;
        const char *tenant = string_at(load, "tenant");
        json_t *row = describe(json_object_get(before->loads, labels), load,
                               number_at(calls, tenant), seconds);
        json_object_set(row, "models", json_object_get(models, tenant));
        insert_by_device_share(tenants, row);
    }
    json_decref(models);
    json_decref(calls);
    return tenants;
}

static void add_mean(Table *table, const json_t *row, const char *key, double scale,
                     const char *unit) {
    if (json_is_number(json_object_get(row, key)))
        table_add(table, "%.1f%s", scale * number_at(row, key), unit);
    else
        table_add(table, "-");
}

static void add_row(Table *table, const json_t *row) {
    const char *model = string_at(row, "model");
    table_add(table, "%s\t%s\t%.0f\t%.0f\t%.1f", string_at(row, "tenant"), *model ? model : "(all)",
              number_at(row, "queued"), number_at(row, "running"),
              number_at(row, "calls_per_second"));
    add_mean(table, row, "batch_rows", 1, "");
    add_mean(table, row, "queue_seconds", 1e3, " ms");
    add_mean(table, row, "device_share", 100, "%");
    table_end_row(table);
}

static void print_tenants(const json_t *tenants) {
    Table table = {0};
    table_add(&table, "TENANT\tMODEL\tQUEUED\tRUNNING\tCALLS/S\tBATCH\tWAIT\tDEVICE");
    table_end_row(&table);
    for (size_t i = 0; i < json_array_size(tenants); i++) {
        const json_t *tenant = json_array_get(tenants, i);
        const json_t *models = json_object_get(tenant, "models");
        if (i == 0 || !is_idle(tenant)) add_row(&table, tenant);
        for (size_t k = 0; k < json_array_size(models); k++)
            add_row(&table, json_array_get(models, k));
    }
    table_print(&table);
}

static void show(const Invocation *invocation, const Reading *before, const Reading *after,
                 bool clears) {
    json_t *tenants = compare(before, after);
    if (clears) fputs("\033[H\033[2J", stdout);
    if (invocation->json) {
        json_dumpf(tenants, stdout, JSON_COMPACT | JSON_REAL_PRECISION(6));
        puts("");
    } else {
        print_tenants(tenants);
    }
    fflush(stdout);
    json_decref(tenants);
}

Status show_top(Invocation *invocation) {
    enum { LONGEST_INTERVAL = 3600 };
    double seconds = 1;
    if (invocation->word_count > 0)
        TRY(element_parse_string(invocation->words[0], DATATYPE_FP64, &seconds));
    if (!(seconds > 0 && seconds <= LONGEST_INTERVAL))
        return fail(STATUS_BAD_PARAMETER, "SECONDS must be above 0, and at most %d",
                    LONGEST_INTERVAL);
    const struct timespec interval = {(time_t)seconds, (long)(1e9 * fmod(seconds, 1))};
    const bool goes_on = isatty(STDOUT_FILENO) && !invocation->json;
    Reading before = {0};
    Status status = take_reading(invocation, &before);
    for (bool is_first = true; status == STATUS_OK && (is_first || goes_on); is_first = false) {
        Reading after = {0};
        nanosleep(&interval, NULL);
        status = take_reading(invocation, &after);
        if (status == STATUS_OK) show(invocation, &before, &after, goes_on);
        json_decref(before.loads);
        before = after;
    }
    json_decref(before.loads);
    return status;
}

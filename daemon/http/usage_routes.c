// Who holds what. It takes the tables' mutexes and no slot's lock, so it never waits for a program.
#include "daemon/http/routes.h"
#include "daemon/http/session_routes.h"
#include "daemon/store/model_usage.h"
#include "daemon/store/optimizer.h"

typedef struct {
    Text *text;
    Tenant *tenant;
    Nanoseconds now;
    size_t itemised; // bytes so far
    AddressMap model_bytes;
} Report;

static void print_seconds(Text *text, const char *member, Nanoseconds time) {
    text_printf(text, ",\"%s\":%.6f", member, (double)time / SECOND);
}

static void print_tally(Text *text, const Tally *tally) {
    text_printf(text, ",\"queued\":%zu,\"running\":%zu", (size_t)tally->queued,
                (size_t)tally->running);
    print_seconds(text, "queue_seconds", tally->queue_time);
    print_seconds(text, "device_seconds", tally->device_time);
}

static size_t bytes_of(const Report *report, const Slot *slot) {
    const Tenant *tenant = slot->registry->tenant;
    const Contents *contents = &((const Resident *)slot)->contents;
    const Optimizer *optimizer = (const Optimizer *)slot;
    if (slot->registry == &tenant->tensors)
        return shape_bytes(&contents->shape, contents->datatype);
    size_t bytes = 0;
    if (slot->registry == &tenant->models)
        return address_map_get(&report->model_bytes, slot, &bytes) ? bytes : 0;
    return optimizer->state_bytes +
           (optimizer->shown.pending > 0 ? optimizer->definition.sum_bytes : 0);
}

static void print_model(Text *text, const Model *model) {
    Tally sum = {0};
    for (size_t i = 0; i < model->version_count; i++) {
        const Tally *tally = &model->versions[i]->statistics.tally;
        sum.queued += tally->queued;
        sum.running += tally->running;
        sum.queue_time += tally->queue_time;
        sum.device_time += tally->device_time;
    }
    text_printf(text, ",\"host_bytes\":%zu", model_host_bytes(model));
    print_tally(text, &sum);
}

static void print_things(Report *report, const char *member, const Registry *table) {
    Text *text = report->text;
    text_printf(text, "\"%s\":[", member);
    for (const Slot *slot = table->slots; slot && !text->failed; slot = slot->hh.next) {
        if (!slot->exists) continue;
        const Session *owner = slot->owner;
        report->itemised += bytes_of(report, slot);
        text_separate(text);
        text_append_string(text, "{\"name\":");
        text_append_quoted(text, slot->name);
        text_printf(text, ",\"bytes\":%zu", bytes_of(report, slot));
        print_seconds(text, "age", report->now - slot->created);
        if (owner) text_append_string(text, ",\"session\":");
        if (owner) text_append_quoted(text, owner->slot.name);
        if (table == &report->tenant->optimizers)
            print_seconds(text, "device_seconds", ((const Optimizer *)slot)->device_time);
        if (table == &report->tenant->models) print_model(text, ((const ModelSlot *)slot)->model);
        text_append_string(text, "}");
    }
    text_append_string(text, "],");
}

static void print_sessions(const Report *report) {
    Text *text = report->text;
    text_append_string(text, "\"sessions\":[");
    for (const Slot *slot = report->tenant->sessions.slots; slot; slot = slot->hh.next) {
        const Session *session = (const Session *)slot;
        if (!slot->exists && !session->things) continue;
        size_t bytes = 0;
        for (const Slot *each = session->things; each; each = each->next_owned)
            bytes += bytes_of(report, each);
        text_separate(text);
        text_append_string(text, "{");
        session_describe(text, slot->name, session->terms.label, session->terms.ttl);
        text_printf(text, ",\"bytes\":%zu,\"connections\":%zu,\"ended\":%s", bytes,
                    session->connections, slot->exists ? "false" : "true");
        print_seconds(text, "age", report->now - slot->created);
        print_seconds(text, "device_seconds", session->device_time);
        text_append_string(text, "}");
    }
    text_append_string(text, "],");
}

Status get_usage(Exchange *exchange) {
    Tenant *tenant = exchange->context.tenant;
    Registry *const tables[] = {&tenant->optimizers, &tenant->tensors, &tenant->models,
                                &tenant->sessions};
    Text *text = reply_text(exchange);
    text_append_string(text, "{");
    for (size_t i = 0; i < COUNT_OF(tables); i++) registry_lock(tables[i]);
    Report report = {text, tenant, clock_now()};
    const Status status = models_measure(tenant, &report.model_bytes);
    print_things(&report, "tensors", &tenant->tensors);
    print_things(&report, "optimizers", &tenant->optimizers);
    print_things(&report, "models", &tenant->models);
    print_sessions(&report);
    const size_t prepared = tenant->prepared_bytes;
    report.itemised += prepared;
    // A run that is not logged yet may have freed what is still listed.
    const size_t used = max_size(tenant->memory_used, report.itemised);
    for (size_t i = 0; i < COUNT_OF(tables); i++) registry_unlock(tables[i]);
    address_map_free(&report.model_bytes);
    TRY(status);
    text_printf(text,
                "\"plans\":{\"bytes\":%zu,\"host_bytes\":%zu},\"in_flight\":{\"bytes\":%zu},"
                "\"used\":%zu,\"limit\":%zu",
                prepared, (size_t)tenant->cache.bytes, used - report.itemised, used,
                (size_t)tenant->memory_limit);
    print_tally(text, &tenant->queue.tally);
    text_append_string(text, "}");
    return STATUS_OK;
}

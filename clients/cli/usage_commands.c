// Who holds the memory, and ending a session that should not.
#include "clients/cli/command.h"
#include "clients/cli/table.h"

#include <stdio.h>

static SizeText size_at(const json_t *object, const char *key) {
    return size_text((size_t)json_integer_value(json_object_get(object, key)));
}

static void add_duration(Table *table, const json_t *object, const char *key) {
    enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR };
    const json_t *member = json_object_get(object, key);
    const double seconds = json_number_value(member);
    if (!member)
        table_add(table, "-");
    else if (seconds < MINUTE)
        table_add(table, "%.1f s", seconds);
    else if (seconds < HOUR)
        table_add(table, "%.1f min", seconds / MINUTE);
    else if (seconds < DAY)
        table_add(table, "%.1f h", seconds / HOUR);
    else
        table_add(table, "%.1f d", seconds / DAY);
}

static void add_costs(Table *table, const json_t *holder) {
    table_add(table, "%s", size_at(holder, "bytes").text);
    add_duration(table, holder, "age");
    add_duration(table, holder, "device_seconds");
}

static void add_things(Table *table, const char *kind, const json_t *things) {
    for (size_t i = 0; i < json_array_size(things); i++) {
        const json_t *thing = json_array_get(things, i);
        const char *session = string_at(thing, "session");
        table_add(table, "%s\t%s", kind, string_at(thing, "name"));
        add_costs(table, thing);
        table_add(table, "%s", *session ? session : "-");
        table_end_row(table);
    }
}

static const char *state_of(const json_t *session) {
    if (json_is_true(json_object_get(session, "ended"))) return "ended";
    return json_integer_value(json_object_get(session, "connections")) ? "connected" : "expiring";
}

static void print_sessions(const json_t *sessions) {
    if (json_array_size(sessions) == 0) return;
    Table table = {0};
    puts("");
    table_add(&table, "SESSION\tBYTES\tAGE\tDEVICE\tSTATE\tLABEL");
    table_end_row(&table);
    for (size_t i = 0; i < json_array_size(sessions); i++) {
        const json_t *session = json_array_get(sessions, i);
        table_add(&table, "%s", string_at(session, "id"));
        add_costs(&table, session);
        table_add(&table, "%s\t%s", state_of(session), string_at(session, "label"));
        table_end_row(&table);
    }
    table_print(&table);
}

static void print_usage(const json_t *usage) {
    Table table = {0};
    table_add(&table, "KIND\tNAME\tBYTES\tAGE\tDEVICE\tSESSION");
    table_end_row(&table);
    add_things(&table, "tensor", json_object_get(usage, "tensors"));
    add_things(&table, "optimizer", json_object_get(usage, "optimizers"));
    add_things(&table, "model", json_object_get(usage, "models"));
    table_print(&table);
    print_sessions(json_object_get(usage, "sessions"));
    printf("\n%s of %s, with %s in plans and %s in flight\n", size_at(usage, "used").text,
           size_at(usage, "limit").text, size_at(json_object_get(usage, "plans"), "bytes").text,
           size_at(json_object_get(usage, "in_flight"), "bytes").text);
}

Status show_usage(Invocation *invocation) {
    return ask(invocation, &(TensordRequest){"GET", "/v2/usage"}, print_usage);
}

Status end_sessions(Invocation *invocation) {
    return delete_each(invocation, "/v2/sessions/{name}");
}

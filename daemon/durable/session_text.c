#include "daemon/durable/session_text.h"

#include "daemon/durable/directory.h"
#include "daemon/store/transaction.h"

#include <inttypes.h>
#include <stdio.h>

enum { KIND_COUNT = 3 };

static const char *const kinds[KIND_COUNT] = {"tensors", "optimizers", "programs"};

static Registry *table_of(Tenant *tenant, size_t kind) {
    return (Registry *[]){&tenant->tensors, &tenant->optimizers, &tenant->models}[kind];
}

static void print_session(Text *text, Tenant *tenant, const Session *session) {
    text_separate(text);
    text_append_string(text, "{\"id\":");
    text_append_quoted(text, session->slot.name);
    text_append_string(text, ",\"label\":");
    text_append_quoted(text, session->terms.label);
    text_printf(text, ",\"ttl\":%" PRId64 ",\"ended\":%s", session->terms.ttl,
                session->slot.exists ? "false" : "true");
    for (size_t kind = 0; kind < KIND_COUNT; kind++) {
        text_printf(text, ",\"%s\":[", kinds[kind]);
        for (const Slot *each = session->things; each; each = each->next_owned) {
            if (each->registry != table_of(tenant, kind)) continue;
            text_separate(text);
            text_append_quoted(text, each->name);
        }
        text_append_string(text, "]");
    }
    text_append_string(text, "}");
}

void sessions_print(Text *text, Tenant *tenant) {
    text_append_string(text, ",\"sessions\":[");
    registry_lock(&tenant->sessions);
    for (const Slot *slot = tenant->sessions.slots; slot; slot = slot->hh.next)
        if (slot->exists || ((const Session *)slot)->things)
            print_session(text, tenant, (const Session *)slot);
    registry_unlock(&tenant->sessions);
    text_append_string(text, "]");
}

static void adopt_things(Tenant *tenant, Session *session, const json_t *record) {
    for (size_t kind = 0; kind < KIND_COUNT; kind++) {
        const json_t *names = json_object_get(record, kinds[kind]);
        for (size_t i = 0; i < json_array_size(names); i++) {
            const char *name = json_string_value(json_array_get(names, i));
            Slot *thing = name ? registry_find(table_of(tenant, kind), name) : NULL;
            if (thing) slot_set_owner(thing, session);
        }
    }
}

static Status commit_session(Transaction *transaction, void *change) {
    TRY(transaction_add(transaction,
                        (Change){CHANGE_SESSION, .session = *(const SessionChange *)change}));
    return transaction_commit(transaction);
}

static Status change_session(Session *session, const SessionTerms *terms) {
    return transact(&(Context){session->slot.registry->tenant}, &(Entry){ENTRY_NOTHING},
                    commit_session, &(SessionChange){session, terms});
}

Status session_restore(Tenant *tenant, json_t *record) {
    const char *id = NULL;
    const char *label = NULL;
    json_int_t ttl = 0;
    int has_ended = 0;
    if (json_unpack(record, "{ss ss sI sb}", "id", &id, "label", &label, "ttl", &ttl, "ended",
                    &has_ended) != 0)
        return fail_damaged("a session is malformed");
    SessionTerms terms = {.ttl = ttl};
    snprintf(terms.label, sizeof terms.label, "%s", label);
    Slot *slot = NULL;
    TRY(registry_pin(&tenant->sessions, id, &slot));
    Status status = change_session((Session *)slot, &terms);
    if (status == STATUS_OK && has_ended) status = change_session((Session *)slot, NULL);
    adopt_things(tenant, (Session *)slot, record);
    slot_unpin(slot);
    return status;
}

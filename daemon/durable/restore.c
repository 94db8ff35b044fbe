#include "daemon/durable/restore.h"

#include "daemon/durable/manifest.h"
#include "daemon/durable/restore_model.h"
#include "daemon/durable/restore_optimizer.h"
#include "daemon/durable/session_text.h"
#include "daemon/store/transaction.h"
#include "protocol/base64.h"
#include "protocol/json_document.h"

// In place of `last_used`, for a tensor that has not been used since its `logged_idle`.
#define NOT_SINCE_LOGGED INT64_MIN

typedef struct {
    Tenant *tenant;
    Damage *damage;
    LoadedItems items;
    ModelRestorer *models;
} Restorer;

typedef Status Restore(const Restorer *restorer, json_t *record);

static Status commit_tensor(Transaction *transaction, void *change) {
    TRY(transaction_put(transaction, *(const TensorChange *)change));
    return transaction_commit(transaction);
}

static Status restore_change(Tenant *tenant, TensorChange change) {
    return transact(&(Context){tenant}, &(Entry){ENTRY_NOTHING}, commit_tensor, &change);
}

Status tensor_restore_bytes(Tenant *tenant, const char *name, const Contents *contents) {
    Resident *tensor = NULL;
    TRY(resident_open(tenant, name, ACCESS_WRITE, &tensor));
    Status status = resident_check_replaceable(tensor, contents->datatype, &contents->shape);
    if (status == STATUS_OK)
        status = restore_change(tenant, (TensorChange){tensor, *contents, KEEP_TTL});
    resident_close(tensor);
    return status;
}

void tensor_restore_idle(Tenant *tenant, const char *name, Nanoseconds idle) {
    Resident *tensor = (Resident *)registry_find(&tenant->tensors, name);
    if (!tensor || tensor->ttl == 0 || idle < 0) return;
    tensor->logged_idle = idle < tensor->ttl ? idle : tensor->ttl;
    tensor->last_used = NOT_SINCE_LOGGED;
}

void tenant_resume_ttls(Tenant *tenant) {
    const Nanoseconds now = clock_now();
    for (Resident *each = tenant->expiring; each; each = each->next)
        each->last_used = now - (each->last_used == NOT_SINCE_LOGGED ? each->logged_idle : 0);
    for (Slot *slot = tenant->sessions.slots; slot; slot = slot->hh.next)
        ((Session *)slot)->last_seen = now;
}

// Gives a tensor that is already there what the change has besides contents.
static Status amend_tensor(const Restorer *restorer, const char *name, TensorChange change) {
    change.tensor = name ? (Resident *)registry_find(&restorer->tenant->tensors, name) : NULL;
    const Loaded *item = name ? items_find(&restorer->items, KIND_TENSOR, name) : NULL;
    if (item && item->is_lost) return STATUS_OK;
    if (!change.tensor) return fail_damaged("a ttl or a file's metadata has no tensor");
    change.contents = change.tensor->contents;
    return restore_change(restorer->tenant, change);
}

static Status restore_ttl(const Restorer *restorer, json_t *record) {
    const char *name = NULL;
    json_int_t ttl = 0;
    if (json_unpack(record, "[sI]", &name, &ttl) != 0) return fail_damaged("a ttl is malformed");
    return amend_tensor(restorer, name, (TensorChange){.ttl = ttl});
}

static Status restore_idle(const Restorer *restorer, json_t *record) {
    const char *name = json_string_value(json_array_get(record, 0));
    if (name)
        tensor_restore_idle(restorer->tenant, name, json_integer_value(json_array_get(record, 2)));
    return STATUS_OK;
}

static Status restore_metadata(const Restorer *restorer, json_t *record) {
    TensorChange change = {.ttl = KEEP_TTL, .sets_metadata = true};
    const char **pairs = NULL;
    Status status = json_string_pairs(json_array_get(record, 0), &pairs);
    if (status == STATUS_OK) status = metadata_create(restorer->tenant, pairs, &change.metadata);
    for (size_t i = 1; status == STATUS_OK && i < json_array_size(record); i++)
        status = amend_tensor(restorer, json_string_value(json_array_get(record, i)), change);
    metadata_release(change.metadata);
    free((void *)pairs);
    return status;
}

static const char *name_in(const json_t *record) {
    const char *name = json_string_value(json_object_get(record, "name"));
    return name ? name : "";
}

static Status restore_optimizer(const Restorer *restorer, json_t *record) {
    return status_about(
        optimizer_restore(restorer->tenant, name_in(record), record, &restorer->items), "optimizer",
        name_in(record));
}

static Status restore_model(const Restorer *restorer, json_t *record) {
    return status_about(model_restore(restorer->models, name_in(record), record),
                        json_object_get(record, "definition") ? "program" : "model",
                        name_in(record));
}

static Status restore_session(const Restorer *restorer, json_t *record) {
    return session_restore(restorer->tenant, record);
}

Status receipt_parse(json_t *record, SavedReceipt *receipt) {
    json_t *words[2] = {NULL, NULL};
    json_int_t time = 0;
    if (json_unpack(record, "[sooI]", &receipt->key, &words[0], &words[1], &time) != 0 || time < 0)
        return fail_damaged("an idempotency key is malformed");
    receipt->fingerprint = (Fingerprint){{manifest_word(words[0]), manifest_word(words[1])}};
    receipt->time = time;
    return STATUS_OK;
}

static Status restore_receipt(const Restorer *restorer, json_t *record) {
    const size_t size = (size_t)json_integer_value(json_array_get(record, 4));
    const json_t *encoded = json_array_get(record, 5);
    const json_int_t completed = json_integer_value(json_array_get(record, 6));
    SavedReceipt receipt = {.changes = completed > 0 ? (uint64_t)completed : 1,
                            .stopped_part_way = completed > 0};
    TRY(receipt_parse(record, &receipt));
    if (!json_is_string(encoded) || size > json_string_length(encoded))
        return fail_damaged("a reply is malformed");
    Text reply = {0};
    char *room = text_reserve(&reply, size);
    if (room && base64_decode(json_string_value(encoded), room, size)) text_commit(&reply, size);
    const Status status = receipts_restore(&restorer->tenant->receipts, &receipt, &reply);
    text_free(&reply);
    return status;
}

static Status restore_all(const Restorer *restorer, const json_t *description) {
    static const struct {
        const char *member;
        Restore *restore;
    } parts[] = {{"ttls", restore_ttl},
                 {"metadata", restore_metadata},
                 {"optimizers", restore_optimizer},
                 {"models", restore_model},
                 {"adapters", restore_model},
                 {"programs", restore_model},
                 {"sessions", restore_session},
                 {"idempotency_keys", restore_receipt},
                 {"ttls", restore_idle}};
    const LoadedItems *items = &restorer->items;
    for (const Loaded *item = items->items; item < items->items + items->count; item++)
        if (starts_with(item->key, KIND_TENSOR "/") && !item->is_lost)
            TRY(tensor_restore_bytes(restorer->tenant, item->key + strlen(KIND_TENSOR "/"),
                                     &item->contents));
    for (size_t k = 0; k < COUNT_OF(parts); k++) {
        const json_t *list = json_object_get(description, parts[k].member);
        for (size_t i = 0; i < json_array_size(list); i++)
            TRY(damage_note(restorer->damage, parts[k].restore(restorer, json_array_get(list, i))));
    }
    return STATUS_OK;
}

Status tenant_restore(ItemSource *source, const json_t *description) {
    Restorer restorer = {source->tenant, source->damage};
    restorer.models = &(ModelRestorer){source->tenant, source->damage, &restorer.items,
                                       json_object_get(description, "adaptations")};
    Status status = items_load(&restorer.items, source, json_object_get(description, "data"));
    if (status == STATUS_OK && !source->only_checks) status = restore_all(&restorer, description);
    model_restorer_free(restorer.models);
    loaded_items_free(&restorer.items);
    return status;
}

// Fills the tenants from a manifest. Nobody else uses them meanwhile, so few locks are taken.
// A request's limits do not apply: what was accepted opens, even if an option has since been
// lowered.
#include "daemon/durable/loader.h"
#include "daemon/durable/manifest.h"
#include "daemon/durable/restore_optimizer.h"
#include "daemon/import/infer_request.h"
#include "daemon/store/transaction.h"
#include "protocol/base64.h"
#include "protocol/json_memory.h"

typedef struct {
    Tenant *tenant;
    LoadedItems items;
} Restorer;

typedef Status Restore(const Restorer *restorer, json_t *record);

static Status commit_tensor(Transaction *transaction, void *change) {
    TRY(transaction_put(transaction, *(const TensorChange *)change));
    return transaction_commit(transaction);
}

static Status restore_tensor(Tenant *tenant, const Loaded *item) {
    TensorChange change = {.contents = item->contents};
    TRY(resident_open(tenant, item->key + strlen(KIND_TENSOR "/"), ACCESS_WRITE, &change.tensor));
    const Status status = transact(&(Context){tenant}, commit_tensor, &change);
    resident_close(change.tensor);
    return status;
}

// Gives a tensor that is already there what the change has besides contents.
static Status amend_tensor(const Restorer *restorer, const char *name, TensorChange change) {
    change.tensor = name ? (Resident *)registry_find(&restorer->tenant->tensors, name) : NULL;
    if (!change.tensor) return fail_damaged("a ttl or a file's metadata has no tensor");
    change.contents = change.tensor->contents;
    return transact(&(Context){restorer->tenant}, commit_tensor, &change);
}

static Status restore_ttl(const Restorer *restorer, json_t *record) {
    const char *name = NULL;
    json_int_t ttl = 0;
    if (json_unpack(record, "[sI]", &name, &ttl) != 0) return fail_damaged("a ttl is malformed");
    return amend_tensor(restorer, name, (TensorChange){.ttl = ttl});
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

static Status restore_output(Function *function, json_t *record) {
    const char *name = NULL;
    const char *datatype = NULL;
    json_t *dims = NULL;
    ValueType type = {0};
    if (json_unpack(record, "{ss ss so}", "name", &name, "datatype", &datatype, "shape", &dims) !=
        0)
        return fail_damaged("an output is malformed");
    TRY(datatype_parse(datatype, &type.datatype));
    for (size_t i = 0; i < json_array_size(dims); i++)
        TRY(pattern_append(&type.shape, json_integer_value(json_array_get(dims, i))));
    return function_declare_output(function, name, &type);
}

// What was stored opens even if its steps are now refused: calls then get that error.
static Status import_program(Tenant *tenant, const char *text, StoredProgram **program) {
    Function *function = NULL;
    const Status imported =
        definition_import((JsonSpan){text, text + strlen(text)}, (Meter){0}, &function);
    if (imported == STATUS_OUT_OF_MEMORY) {
        function_destroy(function);
        return imported;
    }
    TRY(stored_program_create(tenant, function, text, strlen(text), program));
    if (imported == STATUS_OK) return STATUS_OK;
    (*program)->defect = strdup(status_message());
    return (*program)->defect ? STATUS_OK : fail_out_of_host_memory();
}

static Status fill_program(Tenant *tenant, json_t *record, StoredProgram **program) {
    const char *text = NULL;
    json_t *outputs = NULL;
    json_t *holds = NULL;
    if (json_unpack(record, "{ss so so}", "definition", &text, "outputs", &outputs, "holds",
                    &holds) != 0)
        return fail_damaged("it is malformed");
    TRY(import_program(tenant, text, program));
    for (size_t i = 0; i < json_array_size(outputs); i++)
        TRY(restore_output((*program)->function, json_array_get(outputs, i)));
    for (size_t i = 0; i < json_array_size(holds); i++) {
        const char *name = json_string_value(json_array_get(holds, i));
        TRY(stored_program_hold(*program, name ? name : ""));
    }
    return stored_program_seal(*program);
}

static Status restore_program(const Restorer *restorer, json_t *record) {
    StoredProgram *program = NULL;
    Status status = fill_program(restorer->tenant, record, &program);
    if (status == STATUS_OK)
        status = transact_program(&(Context){restorer->tenant}, name_in(record), program);
    else
        stored_program_discard(program);
    return status_about(status, "program", name_in(record));
}

static Status restore_receipt(const Restorer *restorer, json_t *record) {
    const char *key = NULL;
    json_t *words[2] = {NULL, NULL};
    json_int_t time = 0;
    json_int_t size = 0;
    const char *encoded = NULL;
    if (json_unpack(record, "[sooIIs]", &key, &words[0], &words[1], &time, &size, &encoded) != 0 ||
        (size_t)size > strlen(encoded))
        return fail_damaged("an idempotency key is malformed");
    Receipts *receipts = &restorer->tenant->receipts;
    Receipt *receipt = NULL;
    Text reply = {0};
    const Fingerprint fingerprint = {{manifest_word(words[0]), manifest_word(words[1])}};
    Earlier earlier = {&reply};
    const Status status = receipts_claim(receipts, key, fingerprint, &receipt, &earlier);
    char *room = receipt ? text_reserve(&reply, (size_t)size) : NULL;
    if (room && base64_decode(encoded, room, (size_t)size)) text_commit(&reply, (size_t)size);
    if (receipt) {
        const json_int_t completed = json_integer_value(json_array_get(record, 6));
        receipt->stopped_part_way = completed > 0;
        receipt->changes = completed > 0 ? (uint64_t)completed : 1;
        receipt->time = time;
        receipts_settle(receipts, receipt, &reply);
    }
    text_free(&reply);
    return status;
}

static Status restore_each(const Restorer *restorer, const json_t *record, const char *member,
                           Restore *restore) {
    const json_t *list = json_object_get(record, member);
    for (size_t i = 0; i < json_array_size(list); i++)
        TRY(restore(restorer, json_array_get(list, i)));
    return STATUS_OK;
}

static Status fill_tenant(Restorer *restorer, Archive *archive, const json_t *record) {
    TRY(items_load(&restorer->items, archive, restorer->tenant, json_object_get(record, "data")));
    for (Loaded *item = restorer->items.items; item < restorer->items.items + restorer->items.count;
         item++)
        if (starts_with(item->key, KIND_TENSOR "/")) TRY(restore_tensor(restorer->tenant, item));
    TRY(restore_each(restorer, record, "ttls", restore_ttl));
    TRY(restore_each(restorer, record, "metadata", restore_metadata));
    TRY(restore_each(restorer, record, "optimizers", restore_optimizer));
    TRY(restore_each(restorer, record, "programs", restore_program));
    return restore_each(restorer, record, "idempotency_keys", restore_receipt);
}

// A quota that has been lowered refuses growth, and not what is already there.
static Status restore_tenant(Archive *archive, const json_t *record) {
    Restorer restorer = {0};
    TRY(archive->roster.provide(archive->roster.context, name_in(record), &restorer.tenant));
    Tenant *tenant = restorer.tenant;
    const size_t quota = atomic_exchange(&tenant->memory_limit, tenant->device->memory_limit);
    const Status status = fill_tenant(&restorer, archive, record);
    items_free(&restorer.items);
    tenant->memory_limit = quota;
    return status_about(status, "tenant", tenant->name);
}

Status archive_restore(Archive *archive, const Text *manifest) {
    const char *text = NULL;
    TRY(status_about(manifest_check(manifest, &text, &archive->checksum), "file", MANIFEST));
    json_t *state = NULL;
    TRY(json_parse(text, strlen(text), 0, (Meter){0}, &state, NULL));
    const json_t *tenants = json_object_get(state, "tenants");
    archive->next_file = (uint64_t)json_integer_value(json_object_get(state, "next_file"));
    Status status =
        tenants && archive->next_file > 0 ? STATUS_OK : fail_damaged(MANIFEST " cannot be read");
    for (size_t i = 0; status == STATUS_OK && i < json_array_size(tenants); i++)
        status = restore_tenant(archive, json_array_get(tenants, i));
    json_decref(state);
    data_files_sort(&archive->files);
    return status;
}

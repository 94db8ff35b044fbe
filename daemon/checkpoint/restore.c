// Fills the tenants from a manifest. Nobody else uses them meanwhile, so few locks are taken.
// A request's limits do not apply: what was accepted opens, even if an option has since been
// lowered.
#include "daemon/checkpoint/loader.h"
#include "daemon/checkpoint/manifest.h"
#include "daemon/engine/definition.h"
#include "daemon/store/stored_program.h"
#include "protocol/base64.h"
#include "protocol/json_memory.h"

typedef struct {
    Tenant *tenant;
    LoadedItems items;
} Restorer;

typedef Status Restore(const Restorer *restorer, json_t *record);

static Status restore_tensor(Tenant *tenant, Loaded *item) {
    Resident *tensor = NULL;
    TRY(resident_open(tenant, item->key + strlen(KIND_TENSOR "/"), ACCESS_WRITE, &tensor));
    resident_commit(tenant, tensor, &item->contents);
    resident_close(tensor);
    return STATUS_OK;
}

static Status restore_ttl(const Restorer *restorer, json_t *record) {
    const char *name = NULL;
    json_int_t ttl = 0;
    if (json_unpack(record, "[sI]", &name, &ttl) != 0) return fail_damaged("a ttl is malformed");
    Resident *tensor = (Resident *)registry_find(&restorer->tenant->tensors, name);
    if (!tensor) return fail_damaged("a ttl has no tensor");
    resident_set_ttl(restorer->tenant, tensor, ttl);
    resident_touch(tensor);
    return STATUS_OK;
}

static Status restore_metadata(const Restorer *restorer, json_t *record) {
    Metadata *metadata = NULL;
    Status status = metadata_create(restorer->tenant, json_array_get(record, 0), &metadata);
    for (size_t i = 1; status == STATUS_OK && i < json_array_size(record); i++) {
        const char *name = json_string_value(json_array_get(record, i));
        Slot *tensor = registry_find(&restorer->tenant->tensors, name ? name : "");
        if (tensor)
            resident_set_metadata((Resident *)tensor, metadata);
        else
            status = fail_damaged("a file's metadata has no tensor");
    }
    metadata_release(metadata);
    return status;
}

static Status find_state(const Restorer *restorer, const Trainee *trainee, const char *kind,
                         Loaded **item) {
    *item = items_find(&restorer->items, kind, trainee->tensor->slot.name);
    if (!*item || ((*item)->contents.buffer &&
                   (*item)->contents.buffer->bytes == trainee_state_bytes(trainee)))
        return STATUS_OK;
    return fail_damaged("a state does not fit its parameter");
}

static Status restore_trainee(const Restorer *restorer, const Definition *definition,
                              Trainee *trainee, json_t *counts) {
    json_int_t steps = 0;
    json_int_t momentum_steps = 0;
    TRY(resident_check_exists(trainee->tensor));
    if (json_unpack(counts, "[II]", &steps, &momentum_steps) != 0)
        return fail_damaged("a count is malformed");
    trainee->steps = steps;
    trainee->momentum_steps = momentum_steps;
    for (StateKind kind = 0; kind < STATE_COUNT; kind++) {
        Loaded *item = NULL;
        TRY(find_state(restorer, trainee, state_name(definition, kind), &item));
        if (!item) continue;
        trainee->state[kind] = item->contents.buffer;
        item->contents.buffer = NULL;
    }
    return STATUS_OK;
}

static Status restore_round(const Restorer *restorer, Optimizer *optimizer, const json_t *workers) {
    const Definition *definition = &optimizer->definition;
    Round *round = &optimizer->round;
    Tenant *tenant = restorer->tenant;
    // The sums were read into buffers of their own. That they exist twice for now is not the
    // state's fault, so it must not be what fails to fit.
    size_t twice = 0;
    for (Trainee *each = definition->trainees;
         each < definition->trainees + definition->trainee_count; each++)
        if (items_find(&restorer->items, KIND_SUM, each->tensor->slot.name))
            twice += trainee_state_bytes(each);
    tenant_refund(tenant, twice);
    const Status status = buffer_create_zeroed(tenant, definition->sum_bytes, &round->sums);
    tenant_charge_anyway(tenant, twice);
    TRY(status);
    for (Trainee *each = definition->trainees;
         each < definition->trainees + definition->trainee_count; each++) {
        Loaded *item = NULL;
        TRY(find_state(restorer, each, KIND_SUM, &item));
        each->in_round = item != NULL;
        if (!item) continue;
        TRY(device_copy(tenant->device, round->sums->data + each->sum_offset,
                        item->contents.buffer->data, item->contents.buffer->bytes));
        buffer_release(item->contents.buffer);
        item->contents.buffer = NULL;
    }
    round->workers = json_object();
    for (size_t i = 0; i < json_array_size(workers); i++)
        if (json_object_set_new(round->workers, json_string_value(json_array_get(workers, i)),
                                json_true()) != 0)
            return fail_out_of_host_memory();
    return STATUS_OK;
}

static Status read_definition(Tenant *tenant, const char *text, Definition *definition) {
    Claims claims = {.tenant = tenant};
    JsonDocument document;
    Status status = json_document_parse_within(&document, text, strlen(text), JSON_NO_LIMITS);
    if (status == STATUS_OK) status = definition_read(definition, &document, NULL, &claims);
    for (size_t i = 0; status == STATUS_OK && i < definition->trainee_count; i++)
        status = resident_check_exists(definition->trainees[i].tensor);
    json_document_free(&document);
    claims_free(&claims);
    return status;
}

static Status fill_optimizer(const Restorer *restorer, Optimizer *optimizer, json_t *record) {
    const char *created_as = NULL;
    const char *text = NULL;
    json_int_t step = 0;
    json_int_t pending = 0;
    const char *options = "";
    json_t *workers = NULL;
    json_t *counts = NULL;
    if (json_unpack(record, "{ss ss sI sI s?s so so}", "created_as", &created_as, "definition",
                    &text, "step", &step, "pending", &pending, "round_options", &options, "workers",
                    &workers, "counts", &counts) != 0)
        return fail_damaged("it is malformed");
    Definition *definition = &optimizer->definition;
    optimizer->slot.exists = true;
    optimizer->step = step;
    optimizer->round.submissions = (size_t)pending;
    optimizer->created_as = strdup(created_as);
    if (!optimizer->created_as) return fail_out_of_host_memory();
    TRY(read_definition(restorer->tenant, text, definition));
    for (size_t i = 0; i < definition->trainee_count; i++)
        TRY(restore_trainee(restorer, definition, &definition->trainees[i],
                            json_array_get(counts, i)));
    TRY(optimizer_charge(restorer->tenant, optimizer, definition, created_as));
    definition_place_sums(definition);
    definition_set_owner(definition, optimizer);
    if (pending <= 0) return STATUS_OK;
    text_append_string(&optimizer->round.options, options);
    TRY(text_status(&optimizer->round.options));
    TRY(round_charge(restorer->tenant, &optimizer->round, json_array_size(workers),
                     strlen(options)));
    return restore_round(restorer, optimizer, workers);
}

static const char *name_in(const json_t *record) {
    const char *name = json_string_value(json_object_get(record, "name"));
    return name ? name : "";
}

static Status restore_optimizer(const Restorer *restorer, json_t *record) {
    Optimizer *optimizer = NULL;
    TRY(optimizer_open(restorer->tenant, name_in(record), &optimizer));
    const Status status = fill_optimizer(restorer, optimizer, record);
    slot_close(&optimizer->slot);
    return status_about(status, "optimizer", name_in(record));
}

// It is not checked against the ops again: what was stored opens, even if a call would now fail.
static Status fill_program(Tenant *tenant, json_t *record, StoredProgram **program) {
    const char *text = NULL;
    json_t *outputs = NULL;
    json_t *holds = NULL;
    if (json_unpack(record, "{ss so so}", "definition", &text, "outputs", &outputs, "holds",
                    &holds) != 0)
        return fail_damaged("it is malformed");
    TRY(stored_program_create(tenant, text, strlen(text), program));
    (*program)->outputs = json_incref(outputs);
    for (size_t i = 0; i < json_array_size(holds); i++) {
        const char *name = json_string_value(json_array_get(holds, i));
        TRY(stored_program_hold(*program, name ? name : ""));
    }
    return stored_program_swap(tenant, name_in(record), program);
}

static Status restore_program(const Restorer *restorer, json_t *record) {
    StoredProgram *program = NULL;
    const Status status = fill_program(restorer->tenant, record, &program);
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

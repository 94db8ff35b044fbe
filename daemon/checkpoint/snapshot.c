#include "daemon/checkpoint/snapshot.h"

#include "daemon/checkpoint/manifest.h"
#include "daemon/engine/definition.h"
#include "daemon/store/changes.h"
#include "daemon/store/loans.h"
#include "daemon/store/stored_program.h"
#include "protocol/array.h"
#include "protocol/base64.h"

#include <inttypes.h>

typedef struct {
    Snapshot *snapshot;
    Archive *archive;
    Text *text;
} Taker;

// Before each element of an array.
static void separate(Text *text) {
    if (!text->failed && text->data[text->size - 1] != '[') text_append_string(text, ",");
}

static Status add_item(Snapshot *snapshot, const char *kind, const Resident *owner,
                       Datatype datatype, Item **item) {
    Item *items = array_grow(snapshot->items, snapshot->item_count, sizeof *items);
    if (!items) return fail_out_of_host_memory();
    snapshot->items = items;
    *item = &items[snapshot->item_count++];
    **item = (Item){snapshot->keys.size, {NULL, datatype, owner->contents.shape}};
    text_printf(&snapshot->keys, "%s/%s%c", kind, owner->slot.name, '\0');
    return STATUS_OK;
}

static void borrow(Item *item, Buffer *buffer) {
    buffer_lend(buffer);
    item->loan = buffer;
    item->tensor.data = buffer->data;
    item->is_whole = true;
    item->place = buffer->saved;
}

// The copy is charged to nobody, and counts as stranded: whoever lacks its room waits for it.
static Status copy_exported(const Taker *taker, Item *item, const Buffer *buffer) {
    Backend *backend = taker->snapshot->backend;
    const size_t bytes = max_size(buffer->bytes, 1);
    item->is_on_host = backend->allocate(backend, bytes, &item->tensor.data) != STATUS_OK;
    if (item->is_on_host) item->tensor.data = malloc(bytes);
    if (!item->tensor.data) return fail_out_of_host_memory();
    item->is_copy = taker->snapshot->moment.has_exports = true;
    loans_note_stranded();
    Lane *lane = lane_pool_lease(&taker->archive->device.transfer);
    backend->copy(lane, item->tensor.data, buffer->data, buffer->bytes);
    const Status status = backend->finish(lane);
    lane_pool_return(&taker->archive->device.transfer, lane);
    return status;
}

static Status take_tensor(const Taker *taker, const Slot *slot) {
    const Resident *tensor = (const Resident *)slot;
    Item *item = NULL;
    TRY(add_item(taker->snapshot, KIND_TENSOR, tensor, tensor->contents.datatype, &item));
    if (tensor->ttl > 0) {
        separate(taker->text);
        text_append_string(taker->text, "[");
        text_append_quoted(taker->text, slot->name);
        text_printf(taker->text, ",%" PRId64 "]", tensor->ttl);
    }
    if (tensor->exported) return copy_exported(taker, item, tensor->contents.buffer);
    borrow(item, tensor->contents.buffer);
    return STATUS_OK;
}

static Status take_states(const Taker *taker, const Definition *definition,
                          const Trainee *trainee) {
    const Datatype datatype = datatype_computed(trainee->tensor->contents.datatype);
    for (StateKind kind = 0; kind < STATE_COUNT; kind++) {
        Item *item = NULL;
        if (!trainee->state[kind]) continue;
        TRY(add_item(taker->snapshot, state_name(definition, kind), trainee->tensor, datatype,
                     &item));
        borrow(item, trainee->state[kind]);
    }
    return STATUS_OK;
}

// The sums share one buffer, whose loan goes back with the last of them.
static Status take_sums(const Taker *taker, const Optimizer *optimizer) {
    const Definition *definition = &optimizer->definition;
    Item *item = NULL;
    for (const Trainee *each = definition->trainees;
         each < definition->trainees + definition->trainee_count; each++) {
        if (!each->in_round) continue;
        TRY(add_item(taker->snapshot, KIND_SUM, each->tensor,
                     datatype_computed(each->tensor->contents.datatype), &item));
        item->tensor.data = optimizer->round.sums->data + each->sum_offset;
    }
    if (item) buffer_lend(item->loan = optimizer->round.sums);
    return STATUS_OK;
}

static Status take_optimizer(const Taker *taker, const Slot *slot) {
    const Optimizer *optimizer = (const Optimizer *)slot;
    const Definition *definition = &optimizer->definition;
    Text *text = taker->text;
    separate(text);
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, slot->name);
    text_append_string(text, ",\"created_as\":");
    text_append_quoted(text, optimizer->created_as);
    Text given = {0};
    definition_print_given(&given, definition);
    const Status printed = text_status(&given);
    text_append_string(text, ",\"definition\":");
    if (printed == STATUS_OK) text_append_quoted(text, given.data);
    text_free(&given);
    TRY(printed);
    if (optimizer->round.options.size > 0) {
        text_append_string(text, ",\"round_options\":");
        text_append_quoted(text, optimizer->round.options.data);
    }
    text_printf(text, ",\"step\":%" PRId64 ",\"pending\":%zu,\"workers\":[", optimizer->step,
                optimizer->round.submissions);
    for (void *worker = json_object_iter(optimizer->round.workers); worker;
         worker = json_object_iter_next(optimizer->round.workers, worker)) {
        separate(text);
        text_append_quoted(text, json_object_iter_key(worker));
    }
    text_append_string(text, "],\"counts\":[");
    for (const Trainee *each = definition->trainees;
         each < definition->trainees + definition->trainee_count; each++) {
        separate(text);
        text_printf(text, "[%" PRId64 ",%" PRId64 "]", each->steps, each->momentum_steps);
        TRY(take_states(taker, definition, each));
    }
    text_append_string(text, "]}");
    return take_sums(taker, optimizer);
}

static int append_dumped(const char *bytes, size_t count, void *text) {
    text_append(text, bytes, count);
    return 0;
}

static Status take_program(const Taker *taker, const Slot *slot) {
    const StoredProgram *program = ((const ProgramSlot *)slot)->program;
    Text *text = taker->text;
    separate(text);
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, slot->name);
    text_append_string(text, ",\"definition\":");
    text_append_quoted(text, program->source.data);
    text_append_string(text, ",\"outputs\":");
    if (json_dump_callback(program->outputs, append_dumped, text, JSON_COMPACT) != 0)
        return fail_out_of_host_memory();
    text_append_string(text, ",\"holds\":[");
    for (size_t i = 0; i < program->held.count; i++) {
        separate(text);
        text_append_quoted(text, program->held.items[i].resident->slot.name);
    }
    text_append_string(text, "]}");
    return STATUS_OK;
}

static Status take_all(const Taker *taker, const char *member, Registry *registry,
                       Status (*take)(const Taker *taker, const Slot *slot)) {
    Status status = STATUS_OK;
    text_printf(taker->text, ",\"%s\":[", member);
    registry_lock(registry);
    for (const Slot *slot = registry->slots; slot && status == STATUS_OK; slot = slot->hh.next)
        if (slot->exists) status = take(taker, slot);
    registry_unlock(registry);
    text_append_string(taker->text, "]");
    return status;
}

static int compare_metadata(const void *left, const void *right) {
    const uintptr_t a = (uintptr_t)(*(const Resident *const *)left)->metadata;
    const uintptr_t b = (uintptr_t)(*(const Resident *const *)right)->metadata;
    return (a > b) - (a < b);
}

// Each file's metadata once, as [{...}, "a tensor that has it", ...].
static void print_metadata(Text *text, const Resident **tensors, size_t count) {
    qsort((void *)tensors, count, sizeof *tensors, compare_metadata);
    for (size_t i = 0; i < count;) {
        const Metadata *metadata = tensors[i]->metadata;
        separate(text);
        text_append_string(text, "[");
        metadata_print(text, metadata);
        for (; i < count && tensors[i]->metadata == metadata; i++) {
            text_append_string(text, ",");
            text_append_quoted(text, tensors[i]->slot.name);
        }
        text_append_string(text, "]");
    }
}

static Status take_metadata(Text *text, Tenant *tenant) {
    text_append_string(text, ",\"metadata\":[");
    registry_lock(&tenant->tensors);
    const Resident **tensors = (const Resident **)calloc(tenant->tensor_count + 1, sizeof *tensors);
    size_t count = 0;
    for (const Slot *slot = tenant->tensors.slots; slot && tensors; slot = slot->hh.next)
        if (((const Resident *)slot)->metadata) tensors[count++] = (const Resident *)slot;
    if (tensors) print_metadata(text, tensors, count);
    registry_unlock(&tenant->tensors);
    text_append_string(text, "]");
    if (!tensors) return fail_out_of_host_memory();
    free((void *)tensors);
    return STATUS_OK;
}

static void take_receipts(Text *text, Receipts *receipts) {
    text_append_string(text, ",\"idempotency_keys\":[");
    pthread_mutex_lock(&receipts->mutex);
    for (const Receipt *receipt = receipts->table; receipt; receipt = receipt->hh.next) {
        if (receipt->changes == 0) continue;
        separate(text);
        text_append_string(text, "[");
        text_append_quoted(text, receipt->key);
        for (size_t i = 0; i < COUNT_OF(receipt->fingerprint.words); i++) {
            text_append_string(text, ",");
            manifest_print_word(text, receipt->fingerprint.words[i]);
        }
        text_printf(text, ",%" PRId64 ",%zu,\"", receipt->time, receipt->reply_bytes);
        base64_append(text, receipt->reply, receipt->reply_bytes);
        text_append_string(text, "\"");
        // One that still runs is between the runs of a `repeat`, and a restart would end it there.
        if (receipt->is_running || receipt->stopped_part_way)
            text_printf(text, ",%" PRIu64, (uint64_t)receipt->changes);
        text_append_string(text, "]");
    }
    pthread_mutex_unlock(&receipts->mutex);
    text_append_string(text, "]");
}

static Status take_tenant(const Taker *taker, Tenant *tenant) {
    Snapshot *snapshot = taker->snapshot;
    text_append_string(taker->text, "\"name\":");
    text_append_quoted(taker->text, tenant->name);
    TRY(take_all(taker, "ttls", &tenant->tensors, take_tensor));
    TRY(take_metadata(taker->text, tenant));
    TRY(take_all(taker, "optimizers", &tenant->optimizers, take_optimizer));
    TRY(take_all(taker, "programs", &tenant->programs, take_program));
    take_receipts(taker->text, &tenant->receipts);
    TenantShare *shares = array_grow(snapshot->tenants, snapshot->tenant_count, sizeof *shares);
    if (!shares) return fail_out_of_host_memory();
    snapshot->tenants = shares;
    shares[snapshot->tenant_count++] = (TenantShare){snapshot->item_count, taker->text->size};
    return STATUS_OK;
}

Status snapshot_take(Snapshot *snapshot, Archive *archive) {
    const Roster *roster = &archive->roster;
    const Taker taker = {snapshot, archive, &snapshot->descriptions};
    Status status = STATUS_OK;
    changes_pause();
    *snapshot = (Snapshot){archive->device.backend, {clock_now(), changes_count()}};
    for (Tenant *tenant = NULL; status == STATUS_OK;) {
        tenant = roster->next(roster->context, tenant);
        if (!tenant) break;
        status = take_tenant(&taker, tenant);
    }
    changes_resume();
    TRY(status);
    TRY(text_status(&snapshot->keys));
    return text_status(&snapshot->descriptions);
}

void snapshot_release(const Snapshot *snapshot, Item *item) {
    if (item->loan) buffer_return(item->loan);
    if (item->is_copy && item->is_on_host) free(item->tensor.data);
    if (item->is_copy && !item->is_on_host)
        snapshot->backend->release(snapshot->backend, item->tensor.data);
    if (item->is_copy) loans_note_freed();
    item->loan = NULL;
    item->is_copy = false;
}

void snapshot_free(Snapshot *snapshot) {
    for (size_t i = 0; i < snapshot->item_count; i++)
        snapshot_release(snapshot, &snapshot->items[i]);
    loans_note_checkpoint_end();
    text_free(&snapshot->keys);
    text_free(&snapshot->descriptions);
    free(snapshot->items);
    free(snapshot->tenants);
}

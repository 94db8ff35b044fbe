#include "daemon/durable/snapshot.h"

#include "daemon/durable/definition_text.h"
#include "daemon/durable/manifest.h"
#include "daemon/durable/session_text.h"
#include "daemon/durable/snapshot_models.h"
#include "daemon/import/step_options.h"
#include "daemon/store/loans.h"
#include "daemon/store/transaction.h"
#include "protocol/base64.h"

#include <inttypes.h>

typedef struct {
    Snapshot *snapshot;
    Archive *archive;
    Text *text;
} Taker;

static Status add_item(Snapshot *snapshot, const char *kind, const Resident *owner,
                       Datatype datatype, Item **item) {
    return items_add(&snapshot->items, kind, owner->slot.name,
                     (Tensor){NULL, datatype, owner->contents.shape}, item);
}

void snapshot_borrow(Item *item, Buffer *buffer) {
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
    item->is_copy = taker->snapshot->checkpoint.has_exports = true;
    loans_note_stranded();
    Lane *lane = lane_pool_lease(&taker->archive->lane);
    backend->copy(lane, item->tensor.data, buffer->data, buffer->bytes);
    const Status status = backend->finish(lane);
    lane_pool_return(&taker->archive->lane, lane);
    return status;
}

static Status take_tensor(const Taker *taker, Slot *slot) {
    Resident *tensor = (Resident *)slot;
    Item *item = NULL;
    TRY(add_item(taker->snapshot, KIND_TENSOR, tensor, tensor->contents.datatype, &item));
    if (tensor->ttl > 0) {
        const Nanoseconds idle = resident_idle(tensor, clock_now());
        tensor->logged_idle = idle;
        text_separate(taker->text);
        text_append_string(taker->text, "[");
        text_append_quoted(taker->text, slot->name);
        text_printf(taker->text, ",%" PRId64 ",%" PRId64 "]", tensor->ttl, idle);
    }
    if (tensor->exported) return copy_exported(taker, item, tensor->contents.buffer);
    snapshot_borrow(item, tensor->contents.buffer);
    return STATUS_OK;
}

static Status take_states(const Taker *taker, const Definition *definition, const Param *param) {
    const Datatype datatype = datatype_computed(param->tensor->contents.datatype);
    for (StateKind kind = 0; kind < STATE_COUNT; kind++) {
        Item *item = NULL;
        if (!param->state[kind]) continue;
        TRY(add_item(taker->snapshot, state_name(definition, kind), param->tensor, datatype,
                     &item));
        snapshot_borrow(item, param->state[kind]);
    }
    return STATUS_OK;
}

// The sums share one buffer, whose loan goes back with the last of them.
static Status take_sums(const Taker *taker, const Optimizer *optimizer) {
    const Definition *definition = &optimizer->definition;
    Item *item = NULL;
    if (!optimizer->round) return STATUS_OK;
    for (const Param *each = definition->params;
         each < definition->params + definition->param_count; each++) {
        if (!each->in_round) continue;
        TRY(add_item(taker->snapshot, KIND_SUM, each->tensor,
                     datatype_computed(each->tensor->contents.datatype), &item));
        item->tensor.data = optimizer->round->sums->data + each->sum_offset;
    }
    if (item) buffer_lend(item->loan = optimizer->round->sums);
    return STATUS_OK;
}

// A member whose value is JSON in a string. It frees that.
static Status print_embedded(Text *text, const char *member, Text *json) {
    const Status status = text_status(json);
    if (status == STATUS_OK && json->size > 0) {
        text_printf(text, ",\"%s\":", member);
        text_append_quoted(text, json->data);
    }
    text_free(json);
    return status;
}

static Status take_optimizer(const Taker *taker, Slot *slot) {
    const Optimizer *optimizer = (const Optimizer *)slot;
    const Definition *definition = &optimizer->definition;
    const Round *round = optimizer->round;
    Text *text = taker->text;
    text_separate(text);
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, slot->name);
    text_append_string(text, ",\"created_as\":");
    text_append_quoted(text, definition->created_as);
    Text json = {0};
    definition_print_given(&json, definition);
    TRY(print_embedded(text, "definition", &json));
    if (round) step_options_print(&json, &round->options);
    TRY(print_embedded(text, "round_options", &json));
    text_printf(text, ",\"step\":%" PRId64 ",\"pending\":%zu,\"workers\":[", optimizer->step,
                optimizer_pending(optimizer));
    for (const Worker *worker = round ? round->workers : NULL; worker; worker = worker->next) {
        text_separate(text);
        text_append_quoted(text, worker->name);
    }
    text_append_string(text, "],\"counts\":[");
    for (const Param *each = definition->params;
         each < definition->params + definition->param_count; each++) {
        text_separate(text);
        text_printf(text, "[%" PRId64 ",%" PRId64 "]", each->steps, each->momentum_steps);
        TRY(take_states(taker, definition, each));
    }
    text_append_string(text, "]}");
    return take_sums(taker, optimizer);
}

static Status take_all(const Taker *taker, const char *member, Registry *registry,
                       Status (*take)(const Taker *taker, Slot *slot)) {
    Status status = STATUS_OK;
    text_printf(taker->text, ",\"%s\":[", member);
    registry_lock(registry);
    for (Slot *slot = registry->slots; slot && status == STATUS_OK; slot = slot->hh.next)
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
        text_separate(text);
        text_append_string(text, "[{");
        size_t strings = 0;
        for (const char *each = NULL; (each = metadata_next(metadata, each)); strings++) {
            if (strings > 0) text_append_string(text, strings % 2 ? ":" : ",");
            text_append_quoted(text, each);
        }
        text_append_string(text, "}");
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

void receipt_print_start(Text *text, const Receipt *receipt) {
    text_append_string(text, "[");
    text_append_quoted(text, receipt->key);
    for (size_t i = 0; i < COUNT_OF(receipt->fingerprint.words); i++) {
        text_append_string(text, ",");
        manifest_print_word(text, receipt->fingerprint.words[i]);
    }
    text_printf(text, ",%" PRId64, receipt->time);
}

static void take_receipts(Text *text, Receipts *receipts) {
    text_append_string(text, ",\"idempotency_keys\":[");
    pthread_mutex_lock(&receipts->mutex);
    for (const Receipt *receipt = receipts->table; receipt; receipt = receipt->hh.next) {
        if (receipt->changes == 0) continue;
        text_separate(text);
        receipt_print_start(text, receipt);
        text_printf(text, ",%zu,\"", receipt->reply_bytes);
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
    text_append_string(taker->text, "{\"name\":");
    text_append_quoted(taker->text, tenant->name);
    TRY(take_all(taker, "ttls", &tenant->tensors, take_tensor));
    TRY(take_metadata(taker->text, tenant));
    TRY(take_all(taker, "optimizers", &tenant->optimizers, take_optimizer));
    TRY(snapshot_take_models(taker->snapshot, tenant));
    sessions_print(taker->text, tenant);
    take_receipts(taker->text, &tenant->receipts);
    return STATUS_OK;
}

// With the gate closed, the tenant's records so far are applied, and it can append no other.
static void note_moment(Checkpoint *checkpoint, const Archive *archive, Shelf *shelf) {
    const DeferredTotals *deferred = &shelf->tenant->deferrals.ever;
    *checkpoint = (Checkpoint){.position = archive->wal.end,
                               .commits = transactions_committed(),
                               .records = shelf->records,
                               .deferred_changes = deferred->changes,
                               .freed_bytes = deferred->freed_bytes};
    shelf->has_warned = false;
    for (size_t i = 0; i < KNOWN_SOURCES; i++) shelf->sources[i] = 0;
}

Status snapshot_take(Snapshot *snapshot, Archive *archive, Shelf *shelf, Nanoseconds deadline) {
    Tenant *tenant = shelf->tenant;
    *snapshot = (Snapshot){archive->device->backend};
    if (!gate_close(&tenant->gate, deadline)) return fail(STATUS_BUSY, "a long step is running");
    note_moment(&snapshot->checkpoint, archive, shelf);
    const Status status = take_tenant(&(Taker){snapshot, archive, &snapshot->description}, tenant);
    gate_open(&tenant->gate);
    TRY(status);
    return text_status(&snapshot->description);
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
    for (size_t i = 0; i < snapshot->items.count; i++)
        snapshot_release(snapshot, &snapshot->items.items[i]);
    items_free(&snapshot->items);
    text_free(&snapshot->description);
    free(snapshot->checkpoint.index.pages);
    free(snapshot->checkpoint.files.items);
}

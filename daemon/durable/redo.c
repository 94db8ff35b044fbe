// The second pass over the log, which does again what no checkpoint has.
#include "daemon/durable/call_text.h"
#include "daemon/durable/record.h"
#include "daemon/durable/recovery.h"
#include "daemon/durable/restore.h"
#include "protocol/json_memory.h"
#include "protocol/name.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    Recovery *recovery;
    Replayer replayer;
    json_t *sources; // by id and tenant
} Redo;

// One record, while it is replayed.
typedef struct {
    const WalRecord *record;
    RecordParts parts;
    Shelf *shelf;
    json_t *json;
    DataFiles files;
    LoggedEntry logged;
    LoadedItems images;
    Text reply;
} Replayed;

static Status find_source(const Redo *redo, Replayed *one) {
    const char *id = json_string_value(json_object_get(one->json, "source"));
    if (!id) return STATUS_OK;
    char key[2 * MAX_NAME_BYTES];
    snprintf(key, sizeof key, "%.16s%s", id, one->shelf->tenant->name);
    if (*one->parts.source && json_object_set_new_nocheck(
                                  redo->sources, key, json_string_nocheck(one->parts.source)) != 0)
        return fail_out_of_host_memory();
    one->logged.source = json_string_value(json_object_get(redo->sources, key));
    return one->logged.source ? STATUS_OK : fail_damaged("the text of its program is missing");
}

static Status read_one(const Redo *redo, Replayed *one) {
    Recovery *recovery = redo->recovery;
    ItemSource source = {recovery->archive->directory,
                         one->shelf->tenant,
                         &recovery->damage,
                         recovery->purpose == PURPOSE_CHECK,
                         &one->files,
                         one->parts.bytes,
                         one->parts.end};
    one->logged.runs = one->record->header.runs;
    one->logged.is_salvaged = recovery->purpose == PURPOSE_SALVAGE;
    TRY(find_source(redo, one));
    TRY(logged_entry_read(&one->logged, one->json, &source));
    TRY(items_load_whole(&one->images, &source, json_object_get(one->json, "images")));
    for (size_t i = 0; i < one->files.count; i++) {
        one->files.items[i].logged_until = one->record->end;
        TRY(data_files_add(&one->shelf->attached, one->files.items[i]));
    }
    return STATUS_OK;
}

static bool reads_state(EntryKind kind) {
    return kind == ENTRY_PATCH || kind == ENTRY_MOVE || kind == ENTRY_CALL ||
           kind == ENTRY_PUBLISH || kind == ENTRY_PUT_ADAPTER;
}

// A wrong value would be worse than an old one.
static Status check_is_trusted(const Recovery *recovery, const Replayed *one) {
    const char *tenant = one->shelf->tenant->name;
    if (!reads_state(one->logged.entry.kind) ||
        (one->record->gap_end <= recovery_position_of(recovery, tenant) &&
         !json_object_get(recovery->distrusted, tenant)))
        return STATUS_OK;
    return fail(STATUS_BAD_DATA, "it may depend on an earlier change that is lost");
}

static Status apply_one(const Redo *redo, Replayed *one) {
    Tenant *tenant = one->shelf->tenant;
    json_t *key = json_object_get(one->json, "key");
    SavedReceipt receipt = {
        .changes = (uint64_t)json_integer_value(json_array_get(key, 4)) + one->logged.runs,
        .stopped_part_way = (one->record->header.flags & RECORD_HAS_SEQUEL) != 0};
    if (key) TRY(receipt_parse(key, &receipt));
    TRY(check_is_trusted(redo->recovery, one));
    for (size_t i = 0; i < one->images.count; i++)
        TRY(tensor_restore_bytes(tenant, loaded_name(&one->images.items[i]),
                                 &one->images.items[i].contents));
    TRY(redo->replayer.replay(redo->replayer.context, tenant, &one->logged,
                              key && !receipt.stopped_part_way ? &one->reply : NULL));
    return key ? receipts_restore(&tenant->receipts, &receipt, &one->reply) : STATUS_OK;
}

static void restore_idle_times(Tenant *tenant, const json_t *tensors) {
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const char *name = NULL;
        json_int_t idle = 0;
        if (json_unpack(json_array_get(tensors, i), "[sI]", &name, &idle) == 0)
            tensor_restore_idle(tenant, name, idle);
    }
}

static const char *string_in(const json_t *object, const char *member) {
    const char *string = json_string_value(json_object_get(object, member));
    return string ? string : "";
}

static Status do_one(const Redo *redo, Replayed *one) {
    const Recovery *recovery = redo->recovery;
    Tenant *tenant = NULL;
    TRY(recovery->roster.provide(recovery->roster.context, one->parts.tenant, &tenant));
    TRY(archive_shelf(recovery->archive, tenant, &one->shelf));
    one->shelf->records++;
    TRY(json_parse(one->parts.json, strlen(one->parts.json), 0, (Meter){0}, &one->json, NULL));
    if (strcmp(string_in(one->json, "do"), IDLE_TIMES) == 0) {
        restore_idle_times(tenant, json_object_get(one->json, "tensors"));
        return STATUS_OK;
    }
    TRY(read_one(redo, one));
    return recovery->purpose == PURPOSE_CHECK ? STATUS_OK : apply_one(redo, one);
}

static Status note_failure(Recovery *recovery, const Replayed *one, Status status) {
    const char *name = string_in(one->json, "name");
    status_prefix_message(
        "the log's record at %" PRIu64 " (%.32s \"%.255s\"): ", one->record->position,
        string_in(one->json, "do"), *name ? name : string_in(one->json, "model"));
    recovery->damage.tenant = one->parts.tenant;
    TRY(status_about(damage_note(&recovery->damage, status), "tenant", one->parts.tenant));
    return json_object_set_new_nocheck(recovery->distrusted, one->parts.tenant, json_true()) == 0
               ? STATUS_OK
               : fail_out_of_host_memory();
}

static Status redo_record(void *context, const WalRecord *record) {
    const Redo *redo = context;
    Recovery *recovery = redo->recovery;
    Replayed one = {record};
    TRY(record_split(record, &one.parts));
    TRY(recovery_load_until(recovery, record->position));
    if (record->position < recovery_position_of(recovery, one.parts.tenant)) return STATUS_OK;
    Status status = do_one(redo, &one);
    if (status != STATUS_OK) status = note_failure(recovery, &one, status);
    logged_entry_free(&one.logged);
    loaded_items_free(&one.images);
    json_decref(one.json);
    free(one.files.items);
    text_free(&one.reply);
    return status;
}

Status recovery_run(Recovery *recovery, Replayer replayer) {
    Redo redo = {recovery, replayer, json_object()};
    // The first pass has listed the log's own damage.
    Damage known = {recovery->damage.is_tolerated, .is_quiet = true};
    Status status = redo.sources ? wal_read(&recovery->log, &known, redo_record, &redo)
                                 : fail_out_of_host_memory();
    json_decref(redo.sources);
    if (status == STATUS_OK) status = recovery_load_until(recovery, UINT64_MAX);
    for (Shelf *shelf = recovery->archive->shelves; shelf; shelf = shelf->next) {
        data_files_sort(&shelf->attached);
        tenant_resume_ttls(shelf->tenant);
    }
    return status;
}

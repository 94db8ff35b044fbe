#include "daemon/durable/record.h"

#include "daemon/durable/call_text.h"
#include "daemon/durable/definition_text.h"
#include "daemon/durable/manifest.h"
#include "daemon/durable/model_text.h"
#include "daemon/durable/program_text.h"
#include "daemon/durable/snapshot.h"

#include <inttypes.h>

const char *entry_kind_name(EntryKind kind) {
    static const char *const names[ENTRY_KIND_COUNT] = {
        [ENTRY_NOTHING] = "nothing",
        [ENTRY_EXPORT] = "export",
        [ENTRY_PUT] = "put",
        [ENTRY_FILL] = "fill",
        [ENTRY_PATCH] = "patch",
        [ENTRY_MOVE] = "move",
        [ENTRY_DELETE] = "delete",
        [ENTRY_PUT_ALL] = "put_all",
        [ENTRY_CREATE_OPTIMIZER] = "create_optimizer",
        [ENTRY_CHANGE_OPTIMIZER] = "change_optimizer",
        [ENTRY_RESET_OPTIMIZER] = "reset_optimizer",
        [ENTRY_DELETE_OPTIMIZER] = "delete_optimizer",
        [ENTRY_PUT_STATE] = "put_state",
        [ENTRY_PATCH_STATE] = "patch_state",
        [ENTRY_PUT_PROGRAM] = "put_program",
        [ENTRY_LOAD_MODEL] = "load_model",
        [ENTRY_PUT_ADAPTER] = "put_adapter",
        [ENTRY_PUBLISH] = "publish",
        [ENTRY_AMEND_MODEL] = "amend_model",
        [ENTRY_DELETE_MODEL] = "delete_program",
        [ENTRY_CALL] = "call",
        [ENTRY_OPEN_SESSION] = "open_session",
        [ENTRY_END_SESSION] = "end_session",
    };
    return names[kind];
}

static void append_part(Text *record, const char *string) {
    text_append(record, string, strlen(string) + 1);
}

static void begin_json(Text *record, const Tenant *tenant, const RecordExtras *extras,
                       const char *kind) {
    record_begin(record);
    append_part(record, tenant->name);
    append_part(record, extras ? extras->maker : "");
    append_part(record, extras ? extras->libraries : "");
    text_append_string(record, "{\"do\":");
    text_append_quoted(record, kind);
}

static Status end_without_data(Text *record) {
    append_part(record, "}");
    append_part(record, "");
    return record_end(record);
}

Status record_write_empty(Text *record, const Tenant *tenant) {
    begin_json(record, tenant, NULL, entry_kind_name(ENTRY_NOTHING));
    return end_without_data(record);
}

Status record_write_idle(Text *record, const Claims *tensors) {
    begin_json(record, tensors->tenant, NULL, IDLE_TIMES);
    text_append_string(record, ",\"tensors\":[");
    for (size_t i = 0; i < tensors->count; i++) {
        const Resident *tensor = tensors->items[i].resident;
        text_append_string(record, i > 0 ? ",[" : "[");
        text_append_quoted(record, tensor->slot.name);
        text_printf(record, ",%" PRId64 "]", (Nanoseconds)tensor->logged_idle);
    }
    text_append_string(record, "]");
    return end_without_data(record);
}

static void print_fields(Text *text, const Entry *entry) {
    print_string_member(text, "name", entry->name);
    print_string_member(text, "to", entry->to);
    if (entry->offset > 0) text_printf(text, ",\"offset\":%zu", entry->offset);
    if (entry->ttl > 0) text_printf(text, ",\"ttl\":%" PRId64, entry->ttl);
    if (!entry->metadata) return;
    text_append_string(text, ",\"metadata\":[");
    for (const char **each = entry->metadata; *each; each++) {
        text_separate(text);
        text_append_quoted(text, *each);
    }
    text_append_string(text, "]");
}

static void print_fill(Text *text, const Entry *entry, const Contents *contents) {
    text_printf(text, ",\"datatype\":\"%s\",\"shape\":\"%s\",\"element\":",
                datatype_name(contents->datatype), shape_dims_text(&contents->shape).text);
    manifest_print_word(text, entry->element);
}

static void print_deleted(Text *text, const Transaction *transaction) {
    text_append_string(text, ",\"names\":[");
    for (size_t i = 0; i < transaction->change_count; i++) {
        if (transaction->changes[i].kind != CHANGE_TENSOR) continue;
        text_separate(text);
        text_append_quoted(text, transaction->changes[i].tensor.tensor->slot.name);
    }
    text_append_string(text, "]");
}

// Creating one again as it is has no change.
static Status print_definition(Text *text, const Transaction *transaction) {
    const Definition *definition = transaction->change_count > 0
                                       ? transaction->changes[0].definition.definition
                                       : &((const Optimizer *)transaction->slot)->definition;
    Text json = {0};
    definition_print_given(&json, definition);
    const Status status = text_status(&json);
    if (status == STATUS_OK) print_string_member(text, "definition", json.data);
    if (transaction->entry->kind == ENTRY_CREATE_OPTIMIZER)
        print_string_member(text, "created_as", definition->created_as);
    text_free(&json);
    return status;
}

static void print_model(Text *text, EntryKind kind, const Model *model) {
    model_print_terms(text, model);
    if (kind == ENTRY_LOAD_MODEL) file_print_terms(text, &model->file->terms);
    if (kind == ENTRY_PUT_ADAPTER) adapter_print(text, model);
    if (kind != ENTRY_PUT_PROGRAM) return;
    text_append_string(text, ",\"program\":{");
    program_print(text, model->program);
    text_append_string(text, "}");
}

static Status print_changes(Text *text, const Transaction *transaction) {
    const Entry *entry = transaction->entry;
    switch (entry->kind) {
    case ENTRY_FILL: print_fill(text, entry, &transaction->changes[0].tensor.contents); break;
    case ENTRY_DELETE: print_deleted(text, transaction); break;
    case ENTRY_CREATE_OPTIMIZER:
    case ENTRY_CHANGE_OPTIMIZER: return print_definition(text, transaction);
    case ENTRY_PUT_PROGRAM:
    case ENTRY_LOAD_MODEL:
    case ENTRY_PUT_ADAPTER:
    case ENTRY_PUBLISH:
    case ENTRY_AMEND_MODEL:
        print_model(text, entry->kind,
                    transaction->changes[transaction->change_count - 1].model.model);
        break;
    case ENTRY_CALL: call_print(text, entry); break;
    default: break;
    }
    return STATUS_OK;
}

static void print_draft(Text *text, const char *member, const Draft *draft) {
    if (!draft) return;
    text_printf(text, ",\"%s\":", member);
    items_print(text, &draft->items);
}

Status record_write(Text *record, const Transaction *transaction, const RecordExtras *extras) {
    const Context *context = transaction->context;
    const Entry *entry = transaction->entry;
    begin_json(record, context->tenant, entry->call ? extras : NULL, entry_kind_name(entry->kind));
    print_fields(record, entry);
    if (context->session) print_string_member(record, "session", context->session->slot.name);
    TRY(print_changes(record, transaction));
    print_draft(record, "data", context->draft);
    print_draft(record, "images", extras->images);
    if (context->receipt) {
        text_append_string(record, ",\"key\":");
        receipt_print_start(record, context->receipt);
        text_printf(record, ",%" PRIu64 "]", (uint64_t)context->receipt->changes);
    }
    if (extras->source_id != 0) {
        text_append_string(record, ",\"source\":");
        manifest_print_word(record, extras->source_id);
    }
    append_part(record, "}");
    if (extras->has_source) source_print(record, entry->call);
    append_part(record, "");
    const Draft *const drafts[] = {context->draft, extras->images};
    for (size_t i = 0; i < COUNT_OF(drafts); i++)
        if (drafts[i] && drafts[i]->bytes.size > 0)
            text_append(record, drafts[i]->bytes.data, drafts[i]->bytes.size);
    return record_end(record);
}

Status record_split(const WalRecord *record, RecordParts *parts) {
    const char **const strings[] = {&parts->tenant, &parts->maker, &parts->libraries, &parts->json,
                                    &parts->source};
    parts->bytes = record->body;
    parts->end = record->body + record->header.size;
    for (size_t i = 0; i < COUNT_OF(strings); i++) {
        const char *end = memchr(parts->bytes, '\0', (size_t)(parts->end - parts->bytes));
        if (!end) return fail_damaged("a record is malformed");
        *strings[i] = parts->bytes;
        parts->bytes = end + 1;
    }
    return STATUS_OK;
}

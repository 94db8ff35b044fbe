#include "daemon/durable/logged_entry.h"

#include "daemon/durable/call_text.h"
#include "daemon/durable/manifest.h"
#include "daemon/durable/program_text.h"
#include "daemon/durable/record.h"
#include "daemon/import/optimizer_spec.h"

#include <stdlib.h>

#define fail_malformed() fail_damaged("an entry is malformed")

const char *loaded_name(const Loaded *item) {
    const char *slash = strchr(item->key, '/');
    return slash ? slash + 1 : "";
}

Status items_load_whole(LoadedItems *items, ItemSource *source, const json_t *listed) {
    Damage *damage = source->damage;
    source->damage = &(Damage){0};
    const Status status = items_load(items, source, listed);
    source->damage = damage;
    return status;
}

static Status read_kind(const char *name, EntryKind *kind) {
    for (*kind = 0; *kind < ENTRY_KIND_COUNT; ++*kind)
        if (strcmp(name, entry_kind_name(*kind)) == 0) return STATUS_OK;
    return fail_malformed();
}

static Status read_strings(const json_t *list, const char ***strings) {
    *strings = (const char **)calloc(json_array_size(list) + 1, sizeof **strings);
    if (!*strings) return fail_out_of_host_memory();
    for (size_t i = 0; i < json_array_size(list); i++) {
        (*strings)[i] = json_string_value(json_array_get(list, i));
        if (!(*strings)[i]) return fail_malformed();
    }
    return STATUS_OK;
}

static Status read_fields(Entry *entry, json_t *record) {
    const char *kind = NULL;
    json_int_t offset = 0;
    json_int_t ttl = 0;
    json_t *metadata = NULL;
    *entry = (Entry){.name = "", .to = ""};
    if (json_unpack(record, "{ss s?s s?s s?I s?I s?o}", "do", &kind, "name", &entry->name, "to",
                    &entry->to, "offset", &offset, "ttl", &ttl, "metadata", &metadata) != 0 ||
        ttl < 0 || json_array_size(metadata) % 2 != 0)
        return fail_malformed();
    entry->offset = (size_t)offset;
    entry->ttl = ttl;
    entry->element = manifest_word(json_object_get(record, "element"));
    TRY(read_kind(kind, &entry->kind));
    return metadata ? read_strings(metadata, &entry->metadata) : STATUS_OK;
}

static Status read_data(LoggedEntry *logged, const json_t *record, ItemSource *source) {
    const LoadedItems *data = &logged->data;
    TRY(items_load_whole(&logged->data, source, json_object_get(record, "data")));
    logged->tensors = calloc(data->count + 1, sizeof *logged->tensors);
    if (!logged->tensors) return fail_out_of_host_memory();
    for (size_t i = 0; i < data->count; i++)
        logged->tensors[i] = (NamedTensor){loaded_name(&data->items[i]), data->items[i].contents};
    logged->entry.tensors = logged->tensors;
    logged->entry.tensor_count = data->count;
    return STATUS_OK;
}

static Status read_fill(Contents *contents, json_t *record) {
    const char *datatype = NULL;
    const char *shape = NULL;
    if (json_unpack(record, "{ss ss}", "datatype", &datatype, "shape", &shape) != 0)
        return fail_malformed();
    TRY(datatype_parse(datatype, &contents->datatype));
    return shape_parse(shape, &contents->shape);
}

static Status read_definition(LoggedEntry *logged, json_t *record) {
    const char *text = NULL;
    if (json_unpack(record, "{ss s?s}", "definition", &text, "created_as", &logged->created_as) !=
        0)
        return fail_malformed();
    TRY(json_document_parse_within(&logged->definition, text, strlen(text), JSON_NO_LIMITS));
    return optimizer_spec_import(&logged->spec, &logged->definition);
}

Status logged_entry_read(LoggedEntry *logged, json_t *record, ItemSource *source) {
    Entry *entry = &logged->entry;
    TRY(read_fields(entry, record));
    logged->session = json_string_value(json_object_get(record, "session"));
    TRY(read_data(logged, record, source));
    switch (entry->kind) {
    case ENTRY_PUT:
    case ENTRY_PATCH: return entry->tensor_count == 1 ? STATUS_OK : fail_malformed();
    case ENTRY_FILL: return read_fill(&logged->filled, record);
    case ENTRY_DELETE: return read_strings(json_object_get(record, "names"), &logged->deleted);
    case ENTRY_CREATE_OPTIMIZER:
    case ENTRY_CHANGE_OPTIMIZER: return read_definition(logged, record);
    case ENTRY_LOAD_MODEL:
        TRY(file_read_terms(record, &logged->file));
        return model_read_terms(record, &logged->model);
    case ENTRY_PUT_ADAPTER:
        TRY(adapter_read(record, &logged->adapter));
        return model_read_terms(record, &logged->model);
    case ENTRY_PUBLISH:
    case ENTRY_AMEND_MODEL: return model_read_terms(record, &logged->model);
    case ENTRY_PUT_PROGRAM:
        TRY(model_read_terms(record, &logged->model));
        if (source->only_checks) return STATUS_OK;
        return program_read(source->tenant, json_object_get(record, "program"), &logged->program);
    case ENTRY_CALL:
        entry->call = &logged->call;
        logged->version = (uint64_t)json_integer_value(json_object_get(record, "version"));
        TRY(call_read(record, &logged->call, &logged->request));
        logged->request.options.repeat = logged->runs;
        return STATUS_OK;
    default: return STATUS_OK;
    }
}

void logged_entry_free(LoggedEntry *logged) {
    free((void *)logged->entry.metadata);
    free((void *)logged->deleted);
    optimizer_spec_free(&logged->spec);
    adapter_spec_free(&logged->adapter);
    stored_program_discard(logged->program);
    free(logged->model.numbers);
    loaded_items_free(&logged->data);
    free(logged->tensors);
    json_document_free(&logged->definition);
    inference_free(&logged->request);
}

#include "daemon/import/tenants_file.h"

#include "daemon/system/file.h"
#include "daemon/system/options.h"
#include "protocol/json_document.h"

#include <string.h>

// No message quotes the value, since it may be a token that was pasted there by mistake.
static Status read_hash(const json_t *node, uint8_t *hash) {
    const char *text = json_is_string(node) ? json_string_value(node) : "";
    if (strlen(text) != 2UL * TOKEN_HASH_BYTES ||
        text[strspn(text, "0123456789abcdefABCDEF")] != '\0')
        return fail(STATUS_BAD_PARAMETER, "\"token_sha256\" must be 64 hexadecimal digits");
    for (size_t i = 0; i < TOKEN_HASH_BYTES; i++)
        hash[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return STATUS_OK;
}

static Status read_amount(const JsonDocument *document, const json_t *entry, const char *key,
                          size_t *amount) {
    const json_t *node = json_member(entry, key);
    if (!node) return STATUS_OK;
    TRY(status_about(json_is_string(node)
                         ? size_parse(json_string_value(node), amount)
                         : json_document_scalar(document, node, DATATYPE_UINT64, amount),
                     "key", key));
    return *amount > 0 ? STATUS_OK : fail(STATUS_BAD_PARAMETER, "\"%s\" must be above 0", key);
}

static Status read_weight(const JsonDocument *document, const json_t *node, double *weight) {
    *weight = 1;
    if (node)
        TRY(status_about(json_document_scalar(document, node, DATATYPE_FP64, weight), "key",
                         "weight"));
    if (*weight >= 0.001 && *weight <= 1e6) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "\"weight\" must be from 0.001 to 1000000");
}

static Status read_name(const char *name, const char *key, char *copy) {
    TRY(status_about(name_check(name ? name : ""), "key", key));
    snprintf(copy, MAX_NAME_BYTES + 1, "%s", name);
    return STATUS_OK;
}

static Status read_entry(const JsonDocument *document, json_t *node, TenantEntry *entry) {
    static const char *const keys[] = {"name",
                                       "token_sha256",
                                       "memory_limit",
                                       "host_memory_limit",
                                       "max_connections",
                                       "weight",
                                       "shm_prefix",
                                       NULL};
    TRY(json_check_keys(node, "key", keys));
    TRY(read_name(json_string_value(json_member(node, "name")), "name", entry->name));
    TRY(read_hash(json_member(node, "token_sha256"), entry->token_hash));
    TRY(read_amount(document, node, "memory_limit", &entry->memory_limit));
    TRY(read_amount(document, node, "host_memory_limit", &entry->host_memory_limit));
    TRY(read_amount(document, node, "max_connections", &entry->max_connections));
    TRY(read_weight(document, json_member(node, "weight"), &entry->weight));
    if (!json_member(node, "shm_prefix")) return STATUS_OK;
    const char *prefix = json_string_value(json_member(node, "shm_prefix"));
    return read_name(prefix ? prefix + strspn(prefix, "/") : NULL, "shm_prefix", entry->shm_prefix);
}

typedef int Order(const void *a, const void *b);

static int by_name(const void *a, const void *b) {
    return strcmp(((const TenantEntry *)a)->name, ((const TenantEntry *)b)->name);
}

static int by_shm_prefix(const void *a, const void *b) {
    return strcmp(((const TenantEntry *)a)->shm_prefix, ((const TenantEntry *)b)->shm_prefix);
}

static int by_token(const void *a, const void *b) {
    return memcmp(((const TenantEntry *)a)->token_hash, ((const TenantEntry *)b)->token_hash,
                  TOKEN_HASH_BYTES);
}

static Status check_apart(const TenantEntry *a, const TenantEntry *b) {
    const size_t shorter = min_size(strlen(a->shm_prefix), strlen(b->shm_prefix));
    const char *shared = NULL;
    if (shorter > 0 && strncmp(a->shm_prefix, b->shm_prefix, shorter) == 0)
        shared = "\"shm_prefix\" overlaps";
    if (by_token(a, b) == 0) shared = "token is";
    if (by_name(a, b) == 0) shared = "name is";
    if (!shared) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "tenant %zu: its %s that of \"%s\"",
                max_size(a->position, b->position), shared,
                (a->position < b->position ? a : b)->name);
}

// If any two clash, then so do two that are neighbours in one of the orders.
static Status sort_and_check_apart(TenantsFile *file) {
    static Order *const orders[] = {by_name, by_shm_prefix, by_token};
    for (size_t i = 0; i < COUNT_OF(orders); i++) {
        qsort(file->entries, file->count, sizeof *file->entries, orders[i]);
        for (size_t next = 1; next < file->count; next++)
            TRY(check_apart(&file->entries[next - 1], &file->entries[next]));
    }
    return STATUS_OK;
}

static Status read_entries(JsonDocument *document, TenantsFile *file) {
    static const char *const keys[] = {"tenants", NULL};
    TRY(json_check_keys(document->root, "key", keys));
    const json_t *list = json_document_list(document, json_member(document->root, "tenants"));
    if (!list || json_array_size(list) > MAX_TENANTS)
        return fail(STATUS_BAD_PARAMETER, "\"tenants\" must list up to %d objects", MAX_TENANTS);
    file->entries = calloc(json_array_size(list) + 1, sizeof *file->entries);
    if (!file->entries) return fail_out_of_host_memory();
    for (; file->count < json_array_size(list); file->count++) {
        TenantEntry *entry = &file->entries[file->count];
        entry->position = file->count;
        const Status status = read_entry(document, json_array_get(list, file->count), entry);
        if (status != STATUS_OK) status_prefix_message("tenant %zu: ", file->count);
        TRY(status);
    }
    return sort_and_check_apart(file);
}

Status tenants_file_read(const char *path, TenantsFile *file) {
    *file = (TenantsFile){0};
    Text text = {0};
    JsonDocument document = {0};
    Status status = system_file_read(path, &text);
    if (status == STATUS_OK) status = json_document_parse(&document, text.data, text.size);
    // jansson quotes the text near a fault, which may be a token.
    char cause[STATUS_MESSAGE_SIZE];
    snprintf(cause, sizeof cause, "%s", status_message());
    if (status == STATUS_BAD_JSON && strstr(cause, " near '"))
        status_set_message("%.*s", (int)(strstr(cause, " near '") - cause), cause);
    if (status == STATUS_OK) status = read_entries(&document, file);
    json_document_free(&document);
    text_free(&text);
    return status_about(status, "--tenants", path);
}

// Its time depends only on hashes, which do not lead to a token.
const TenantEntry *tenants_file_find(const TenantsFile *file, const uint8_t *token_hash) {
    TenantEntry wanted;
    memcpy(wanted.token_hash, token_hash, TOKEN_HASH_BYTES);
    return bsearch(&wanted, file->entries, file->count, sizeof *file->entries, by_token);
}

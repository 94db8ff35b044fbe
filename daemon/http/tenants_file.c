#include "daemon/http/tenants_file.h"

#include "daemon/options.h"
#include "daemon/system_file.h"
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
                                       "shm_prefix",
                                       NULL};
    TRY(json_check_keys(node, "key", keys));
    TRY(read_name(json_string_value(json_member(node, "name")), "name", entry->name));
    TRY(read_hash(json_member(node, "token_sha256"), entry->token_hash));
    TRY(read_amount(document, node, "memory_limit", &entry->memory_limit));
    TRY(read_amount(document, node, "host_memory_limit", &entry->host_memory_limit));
    TRY(read_amount(document, node, "max_connections", &entry->max_connections));
    if (!json_member(node, "shm_prefix")) return STATUS_OK;
    const char *prefix = json_string_value(json_member(node, "shm_prefix"));
    return read_name(prefix ? prefix + strspn(prefix, "/") : NULL, "shm_prefix", entry->shm_prefix);
}

static Status check_apart(const TenantEntry *a, const TenantEntry *b) {
    const size_t shorter = min_size(strlen(a->shm_prefix), strlen(b->shm_prefix));
    const char *shared = NULL;
    if (shorter > 0 && strncmp(a->shm_prefix, b->shm_prefix, shorter) == 0)
        shared = "\"shm_prefix\" overlaps";
    if (memcmp(a->token_hash, b->token_hash, TOKEN_HASH_BYTES) == 0) shared = "token is";
    if (strcmp(a->name, b->name) == 0) shared = "name is";
    return shared ? fail(STATUS_BAD_PARAMETER, "its %s that of \"%s\"", shared, b->name)
                  : STATUS_OK;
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
        Status status = read_entry(document, json_array_get(list, file->count), entry);
        for (const TenantEntry *other = file->entries; status == STATUS_OK && other < entry;
             other++)
            status = check_apart(entry, other);
        if (status != STATUS_OK) status_prefix_message("tenant %zu: ", file->count);
        TRY(status);
    }
    return STATUS_OK;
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

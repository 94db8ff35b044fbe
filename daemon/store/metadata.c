#include "daemon/store/metadata.h"

#include <stdlib.h>

struct Metadata {
    atomic_size_t references;
    Tenant *tenant;
    size_t bytes; // of all of this
    size_t count;
    char strings[]; // keys and values in turn
};

static const char *next_string(const char *string) {
    return string + strlen(string) + 1;
}

Status metadata_create(Tenant *tenant, const char *const *pairs, Metadata **created) {
    size_t bytes = sizeof(Metadata);
    size_t strings = 0;
    for (; pairs[strings]; strings++) bytes += strlen(pairs[strings]) + 1;
    TRY(tenant_charge_host(tenant, bytes));
    Metadata *metadata = malloc(bytes);
    if (!metadata) {
        tenant_refund_host(tenant, bytes);
        return fail_out_of_host_memory();
    }
    *metadata = (Metadata){1, tenant, bytes, strings / 2};
    char *at = metadata->strings;
    for (size_t i = 0; i < strings; i++) at = stpcpy(at, pairs[i]) + 1;
    *created = metadata;
    return STATUS_OK;
}

Metadata *metadata_retain(Metadata *metadata) {
    if (metadata) metadata->references++;
    return metadata;
}

void metadata_release(Metadata *metadata) {
    if (!metadata || --metadata->references > 0) return;
    tenant_refund_host(metadata->tenant, metadata->bytes);
    free(metadata);
}

const char *metadata_next(const Metadata *metadata, const char *previous) {
    const char *next = previous ? next_string(previous) : metadata->strings;
    return next < (const char *)metadata + metadata->bytes ? next : NULL;
}

static int compare_addresses(const void *left, const void *right) {
    const uintptr_t a = (uintptr_t)*(const Metadata *const *)left;
    const uintptr_t b = (uintptr_t)*(const Metadata *const *)right;
    return (a > b) - (a < b);
}

static size_t drop_repeats(const Metadata **sources, size_t count) {
    qsort((void *)sources, count, sizeof *sources, compare_addresses);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || sources[i] != sources[kept - 1]) sources[kept++] = sources[i];
    return kept;
}

static int compare_keys(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

// `pairs` is in order of key.
static void keep_agreed(const char **pairs, size_t count) {
    const char **kept = pairs;
    const char **end = pairs + 2 * count;
    for (const char **first = pairs, **next = pairs; first < end; first = next) {
        bool is_agreed = true;
        for (next = first + 2; next < end && strcmp(next[0], first[0]) == 0; next += 2)
            is_agreed = is_agreed && strcmp(next[1], first[1]) == 0;
        if (!is_agreed) continue;
        *kept++ = first[0];
        *kept++ = first[1];
    }
    *kept = NULL;
}

Status metadata_merge(const Metadata **sources, size_t count, const char ***merged) {
    count = drop_repeats(sources, count);
    size_t entries = 0;
    for (size_t i = 0; i < count; i++) entries += sources[i]->count;
    const char **pairs = *merged = (const char **)calloc(2 * entries + 2, sizeof *pairs);
    if (!pairs) return fail_out_of_host_memory();
    for (size_t i = 0, filled = 0; i < count; i++) {
        const char *string = sources[i]->strings;
        for (size_t k = 0; k < 2 * sources[i]->count; k++, string = next_string(string))
            pairs[filled++] = string;
    }
    qsort((void *)pairs, entries, 2 * sizeof *pairs, compare_keys);
    keep_agreed(pairs, entries);
    return STATUS_OK;
}

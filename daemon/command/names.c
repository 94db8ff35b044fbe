#include "daemon/command/names.h"

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

struct NameEntry {
    UT_hash_handle hh;
    size_t number;
};

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
static NameEntry *find(const Names *names, const char *name) {
    NameEntry *entry = NULL;
    HASH_FIND(hh, names->table, name, strlen(name), entry);
    return entry;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
Status names_set(Names *names, const char *name, size_t number) {
    NameEntry *entry = find(names, name);
    if (!entry) {
        entry = pool_allocate(&names->entries, sizeof *entry);
        if (entry) HASH_ADD_KEYPTR(hh, names->table, name, strlen(name), entry);
        if (!entry || !entry->hh.tbl) return fail_out_of_host_memory();
    }
    entry->number = number;
    return STATUS_OK;
}

bool names_get(const Names *names, const char *name, size_t *number) {
    const NameEntry *entry = find(names, name);
    if (entry && number) *number = entry->number;
    return entry != NULL;
}

size_t names_bytes(const Names *names) {
    const size_t buckets = names->table ? names->table->hh.tbl->num_buckets : 0;
    return names->entries.bytes + buckets * sizeof(UT_hash_bucket);
}

void names_free(Names *names) {
    HASH_CLEAR(hh, names->table);
    pool_free(&names->entries);
}

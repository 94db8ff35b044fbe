// Reads one tenant's items from the data files.
#pragma once

#include "daemon/durable/archive.h"

#include <jansson.h>

typedef struct {
    const char *key;
    Contents contents;
    uint64_t file;
    uint64_t checksum;
    bool is_read;
} Loaded;

typedef struct {
    Loaded *items; // in order of key
    size_t count;
} LoadedItems;

// `listed` is the manifest's "data", which outlives the items. Free them whatever the result.
Status items_load(LoadedItems *items, Archive *archive, Tenant *tenant, const json_t *listed);
// NULL if there is none. The caller may take its buffer.
Loaded *items_find(const LoadedItems *items, const char *kind, const char *name);
void items_free(LoadedItems *items);

#define fail_damaged(what) fail(STATUS_BAD_DATA, "it is damaged: %s", what)

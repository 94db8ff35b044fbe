// Reads items from data files, or from the bytes that a record has.
#pragma once

#include "daemon/durable/damage.h"
#include "daemon/durable/data_files.h"

#include <jansson.h>

typedef struct {
    const char *key;
    Contents contents;
    uint64_t file;
    uint64_t checksum;
    bool has_checksum;
    bool is_read;
    bool is_lost;
} Loaded;

// Zero is an empty one.
typedef struct {
    Loaded *items; // as they were listed
    Loaded **by_key;
    size_t count;
} LoadedItems;

typedef struct {
    int directory;
    Tenant *tenant;
    Damage *damage;
    bool only_checks;  // the items get no buffers
    DataFiles *files;  // gets each file that is read
    const char *bytes; // of the items that are in no file; it moves past them
    const char *end;
} ItemSource;

// `listed` is what items_print() wrote, and outlives the items. Free them whatever the result.
Status items_load(LoadedItems *items, ItemSource *source, const json_t *listed);
// NULL if there is none. The caller may take its buffer.
Loaded *items_find(const LoadedItems *items, const char *kind, const char *name);
Loaded *items_find_key(const LoadedItems *items, const char *key);
void loaded_items_free(LoadedItems *items);

// For when an index is lost. Makes an object from tenants' names to objects from keys to listed
// items: the newest of each tensor that any data file has. They have no checksums.
Status items_discover(int directory, json_t **found);

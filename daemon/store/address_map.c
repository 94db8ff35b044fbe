#include "daemon/store/address_map.h"

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

struct AddressEntry {
    UT_hash_handle hh;
    const void *address;
    size_t number;
};

// NOLINTBEGIN(readability-function-cognitive-complexity): uthash's macros
Status address_map_add(AddressMap *map, const void *address, size_t number) {
    AddressEntry *entry = pool_allocate(&map->entries, sizeof *entry);
    if (!entry) return fail_out_of_host_memory();
    *entry = (AddressEntry){.address = address, .number = number};
    HASH_ADD_PTR(map->table, address, entry);
    return entry->hh.tbl ? STATUS_OK : fail_out_of_host_memory();
}

bool address_map_get(const AddressMap *map, const void *address, size_t *number) {
    const AddressEntry *entry = NULL;
    HASH_FIND_PTR(map->table, (const void *)&address, entry);
    if (entry && number) *number = entry->number;
    return entry != NULL;
}
// NOLINTEND(readability-function-cognitive-complexity)

void address_map_free(AddressMap *map) {
    HASH_CLEAR(hh, map->table);
    pool_free(&map->entries);
}

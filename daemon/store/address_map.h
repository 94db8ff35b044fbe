// A table from addresses to numbers, which tells the buffers that are shared.
#pragma once

#include "daemon/graph/pool.h"

#include <stdbool.h>

typedef struct AddressEntry AddressEntry;

// Zero is an empty one.
typedef struct {
    AddressEntry *table;
    Pool entries;
} AddressMap;

// For an address that it does not have.
Status address_map_add(AddressMap *map, const void *address, size_t number);
// `number` may be NULL.
bool address_map_get(const AddressMap *map, const void *address, size_t *number);
void address_map_free(AddressMap *map);

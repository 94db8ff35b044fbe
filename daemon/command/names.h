// A table from names to numbers.
#pragma once

#include "daemon/graph/pool.h"
#include "protocol/status.h"

#include <stdbool.h>

typedef struct NameEntry NameEntry;

// Zero is an empty one. The names outlive it.
typedef struct {
    NameEntry *table;
    Pool entries;
} Names;

// Replaces any number that the name had.
Status names_set(Names *names, const char *name, size_t number);
// `number` may be NULL.
bool names_get(const Names *names, const char *name, size_t *number);
size_t names_bytes(const Names *names);
void names_free(Names *names);

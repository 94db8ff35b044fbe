// The file that --tenants names.
#pragma once

#include "protocol/name.h"

#include <stdint.h>

enum { MAX_TENANTS = 4096, TOKEN_HASH_BYTES = 32 };

typedef struct {
    char name[MAX_NAME_BYTES + 1];
    uint8_t token_hash[TOKEN_HASH_BYTES];
    size_t memory_limit;      // 0: the daemon's
    size_t host_memory_limit; // 0: follows from the last
    size_t max_connections;   // 0: an even share
    double weight;
    char shm_prefix[MAX_NAME_BYTES + 1]; // without its leading slashes; empty: none
    size_t position;                     // in the file
} TenantEntry;

typedef struct {
    TenantEntry *entries; // in order of token
    size_t count;
} TenantsFile;

// Free `entries` whatever the result.
Status tenants_file_read(const char *path, TenantsFile *file);
// NULL if no entry has it.
const TenantEntry *tenants_file_find(const TenantsFile *file, const uint8_t *token_hash);

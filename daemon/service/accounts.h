// The tenants, and who may act as each. An account lasts as long as the process, so one that the
// file no longer lists keeps its state, and loses only its token and its calls.
#pragma once

#include "daemon/import/tenants_file.h"
#include "daemon/service/traffic.h"
#include "daemon/store/tenant.h"

typedef struct Account Account;

struct Account {
    Tenant tenant;
    char name[MAX_NAME_BYTES + 1];
    Traffic traffic;
    atomic_size_t connections;
    atomic_size_t max_connections; // 0: any number
    atomic_bool is_removed;        // the file listed it once, and no longer does
    uint64_t last_load;            // the last that listed it; for the main thread alone
    _Atomic(Account *) next;
    UT_hash_handle hh;
};

typedef struct {
    Device *device;
    size_t route_count;
    _Atomic(Account *) first; // anyone may walk the list; only the main thread adds to it
    Account *by_name;         // the same, for the main thread alone
    uint64_t loads;           // of the file so far
    Account *anonymous;       // of requests without a token; on the list unless tokens are needed

    pthread_rwlock_t lock; // guards the rest
    TenantsFile file;
    Account **holders; // of each of its entries
} Accounts;

// Close them whatever the result.
Status accounts_open(Accounts *accounts, Device *device, size_t route_count, bool need_tokens);
void accounts_close(Accounts *accounts);

// Finds one, or adds one that has no token.
Status accounts_provide(Accounts *accounts, const char *name, Account **account);
// A failure leaves the tokens and the limits as they were.
Status accounts_load(Accounts *accounts, const char *path, size_t max_connections);

// `shm_prefix` has room for a name.
Status accounts_authenticate(Accounts *accounts, const char *token, Account **account,
                             char *shm_prefix);

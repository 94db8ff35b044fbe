#include "daemon/service/accounts.h"

#include "daemon/service/models.h"

#include <gnutls/crypto.h>
#include <stdio.h>

static void destroy(Account *account) {
    if (!account) return;
    tenant_destroy(&account->tenant);
    free(account->tenant.statistics);
    free(account->traffic.routes);
    free(account);
}

static Status create(const Accounts *accounts, const char *name, Account **created) {
    Account *account = calloc(1, sizeof *account);
    if (!account) return fail_out_of_host_memory();
    snprintf(account->name, sizeof account->name, "%s", name);
    tenant_init(&account->tenant, account->name, accounts->device);
    account->tenant.statistics = calloc(built_in_count(), sizeof *account->tenant.statistics);
    account->traffic.routes = calloc(accounts->route_count, sizeof *account->traffic.routes);
    if (!account->tenant.statistics || !account->traffic.routes) {
        destroy(account);
        return fail_out_of_host_memory();
    }
    *created = account;
    return STATUS_OK;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
Status accounts_provide(Accounts *accounts, const char *name, Account **account) {
    Account *named = NULL;
    HASH_FIND_STR(accounts->by_name, name, named);
    if (!named) {
        TRY(name_check(name));
        TRY(create(accounts, name, &named));
        HASH_ADD_STR(accounts->by_name, name, named);
        if (!named->hh.tbl) {
            destroy(named);
            return fail_out_of_host_memory();
        }
        Account *last = named->hh.prev;
        *(last ? &last->next : &accounts->first) = named;
    }
    *account = named;
    return STATUS_OK;
}

Status accounts_open(Accounts *accounts, Device *device, size_t route_count, bool need_tokens) {
    *accounts =
        (Accounts){device, route_count, .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    return need_tokens ? create(accounts, "", &accounts->anonymous)
                       : accounts_provide(accounts, "default", &accounts->anonymous);
}

void accounts_close(Accounts *accounts) {
    HASH_CLEAR(hh, accounts->by_name);
    if (accounts->anonymous != accounts->first) destroy(accounts->anonymous);
    for (Account *account = accounts->first, *next = NULL; account; account = next) {
        next = account->next;
        destroy(account);
    }
    free(accounts->file.entries);
    free((void *)accounts->holders);
}

static void set_limits(const TenantsFile *file, Account **holders, size_t max_connections) {
    // A client that stripes a transfer needs a few.
    enum { LEAST_SHARE = 16 };
    const size_t share = max_size(max_connections / max_size(file->count, 1), LEAST_SHARE);
    for (size_t i = 0; i < file->count; i++) {
        const TenantEntry *entry = &file->entries[i];
        Tenant *tenant = &holders[i]->tenant;
        tenant_set_limits(tenant, entry->memory_limit, entry->host_memory_limit);
        scheduler_set_weight(&tenant->device->scheduler, &tenant->queue, entry->weight);
        holders[i]->max_connections = entry->max_connections ? entry->max_connections : share;
    }
}

static void mark_removed(Accounts *accounts, Account **holders, size_t count) {
    accounts->loads++;
    for (size_t i = 0; i < count; i++) holders[i]->last_load = accounts->loads;
    for (Account *account = accounts->first; account; account = account->next)
        account->is_removed = account->last_load > 0 && account->last_load < accounts->loads;
}

Status accounts_load(Accounts *accounts, const char *path, size_t max_connections) {
    TenantsFile file;
    Status status = tenants_file_read(path, &file);
    Account **holders = (Account **)calloc(file.count + 1, sizeof *holders);
    if (status == STATUS_OK && !holders) status = fail_out_of_host_memory();
    for (size_t i = 0; status == STATUS_OK && i < file.count; i++)
        status = accounts_provide(accounts, file.entries[i].name, &holders[i]);
    if (status == STATUS_OK) {
        set_limits(&file, holders, max_connections);
        mark_removed(accounts, holders, file.count);
        pthread_rwlock_wrlock(&accounts->lock);
        const TenantsFile former = accounts->file;
        Account **former_holders = accounts->holders;
        accounts->file = file;
        accounts->holders = holders;
        pthread_rwlock_unlock(&accounts->lock);
        file = former;
        holders = former_holders;
    }
    free(file.entries);
    free((void *)holders);
    return status;
}

Status accounts_authenticate(Accounts *accounts, const char *token, Account **account,
                             char *shm_prefix) {
    uint8_t hash[TOKEN_HASH_BYTES];
    if (gnutls_hash_fast(GNUTLS_DIG_SHA256, token, strlen(token), hash) < 0)
        return fail_out_of_host_memory();
    pthread_rwlock_rdlock(&accounts->lock);
    const TenantEntry *entry = tenants_file_find(&accounts->file, hash);
    const bool is_known = entry != NULL;
    if (is_known) {
        *account = accounts->holders[entry - accounts->file.entries];
        memcpy(shm_prefix, entry->shm_prefix, sizeof entry->shm_prefix);
    }
    pthread_rwlock_unlock(&accounts->lock);
    return is_known ? STATUS_OK : fail(STATUS_UNAUTHORIZED, "the token is not known");
}

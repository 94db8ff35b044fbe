#include "daemon/runtime/cache.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>
#include <xxhash.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

struct CacheEntry {
    UT_hash_handle hh;
    CacheEntry *prev; // among the idle
    CacheEntry *next;
    CacheEntry *group_prev;
    CacheEntry *group_next;
    Cache *cache;
    CacheItem item;
    atomic_size_t charged;
    size_t users;
    uint64_t idle_since; // in the cache's count of releases
    bool is_listed;      // in the table
    bool is_on_trial;
    size_t key_size;
    char key[];
};

void cache_init(Cache *cache, Payer payer) {
    *cache = (Cache){payer, PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP};
}

void cache_destroy(Cache *cache) {
    while (cache_evict_one(cache)) {
    }
}

Status cache_entry_charge(CacheEntry *entry, size_t bytes) {
    Cache *cache = entry->cache;
    TRY(cache->payer.charge(cache->payer.context, bytes));
    entry->charged += bytes;
    cache->bytes += bytes;
    return STATUS_OK;
}

void cache_entry_refund(CacheEntry *entry, size_t bytes) {
    Cache *cache = entry->cache;
    entry->charged -= bytes;
    cache->bytes -= bytes;
    cache->payer.refund(cache->payer.context, bytes);
}

static void destroy(CacheEntry *entry) {
    entry->item.destroy(entry->item.item);
    cache_entry_refund(entry, entry->charged);
    free(entry);
}

static unsigned hash_of(CacheKey key) {
    return (unsigned)XXH3_64bits(key.bytes, key.size);
}

// Adds to the history, and says whether the key was in it. About 1% of new keys seem to be.
static bool has_come_before(Cache *cache, unsigned hash) {
    if (cache->history_count == (size_t)2 * MAX_CACHED_ITEMS) {
        memset(cache->history, 0, sizeof cache->history);
        cache->history_count = 0;
    }
    uint64_t *word = &cache->history[hash / 64 % CACHE_HISTORY_WORDS];
    const uint64_t bits = 1ULL << hash % 64 | 1ULL << (hash >> 20) % 64 | 1ULL << (hash >> 26);
    if ((*word & bits) == bits) return true;
    *word |= bits;
    cache->history_count++;
    return false;
}

static CacheEntry **group_list(Cache *cache, uint64_t group) {
    return &cache->groups[group % CACHE_GROUP_LISTS];
}

// NOLINTBEGIN(readability-function-cognitive-complexity,clang-analyzer-*): uthash's and utlist's
static CacheEntry *look_up(const Cache *cache, CacheKey key, unsigned hash) {
    CacheEntry *entry = NULL;
    HASH_FIND_BYHASHVALUE(hh, cache->table, key.bytes, key.size, hash, entry);
    return entry;
}

static void list(Cache *cache, CacheEntry *entry, unsigned hash) {
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, cache->table, entry->key, entry->key_size, hash, entry);
    entry->is_listed = entry->hh.tbl != NULL;
    entry->is_on_trial = !has_come_before(cache, hash);
    CacheEntry **group = group_list(cache, entry->item.group);
    if (entry->is_listed && entry->item.group) DL_APPEND2(*group, entry, group_prev, group_next);
}

static void unlist(Cache *cache, CacheEntry *entry) {
    HASH_DEL(cache->table, entry);
    entry->is_listed = false;
    CacheEntry **group = group_list(cache, entry->item.group);
    if (entry->item.group) DL_DELETE2(*group, entry, group_prev, group_next);
}

static void add_to_idle(Cache *cache, CacheEntry *entry) {
    CacheEntry **queue = entry->is_on_trial ? &cache->trial : &cache->idle;
    DL_APPEND(*queue, entry);
    entry->idle_since = cache->releases++;
    cache->trial_count += entry->is_on_trial;
}

static void take_from_idle(Cache *cache, CacheEntry *entry) {
    CacheEntry **queue = entry->is_on_trial ? &cache->trial : &cache->idle;
    DL_DELETE(*queue, entry);
    cache->trial_count -= entry->is_on_trial;
}
// NOLINTEND(readability-function-cognitive-complexity,clang-analyzer-*)

CacheEntry *cache_find(Cache *cache, CacheKey key) {
    const unsigned hash = hash_of(key);
    pthread_mutex_lock(&cache->mutex);
    CacheEntry *entry = look_up(cache, key, hash);
    if (entry && entry->users++ == 0) take_from_idle(cache, entry);
    if (entry) entry->is_on_trial = false;
    pthread_mutex_unlock(&cache->mutex);
    return entry;
}

Status cache_add(Cache *cache, CacheKey key, CacheItem item, CacheEntry **added) {
    CacheEntry *entry = malloc(sizeof *entry + key.size);
    if (!entry) {
        item.destroy(item.item);
        return fail_out_of_host_memory();
    }
    *entry = (CacheEntry){.cache = cache, .item = item, .users = 1, .key_size = key.size};
    if (key.bytes) memcpy(entry->key, key.bytes, key.size);
    const size_t bytes = sizeof *entry + key.size + item.bytes;
    const Status status = cache_entry_charge(entry, bytes);
    if (status != STATUS_OK && bytes > UNCHARGED_ITEM_BYTES) {
        destroy(entry);
        return status;
    }
    *added = entry;
    if (status != STATUS_OK || !key.bytes || bytes > MAX_CACHED_BYTES / 2) return STATUS_OK;
    const unsigned hash = hash_of(key);
    pthread_mutex_lock(&cache->mutex);
    // Two requests may have missed together. The second one's item serves it alone.
    if (!look_up(cache, key, hash)) list(cache, entry, hash);
    pthread_mutex_unlock(&cache->mutex);
    return STATUS_OK;
}

static bool is_over_limits(const Cache *cache) {
    return HASH_COUNT(cache->table) > MAX_CACHED_ITEMS || cache->bytes > MAX_CACHED_BYTES ||
           cache->trial_count > MAX_TRIAL_ITEMS;
}

static CacheEntry *next_to_go(const Cache *cache) {
    if (!cache->idle || cache->trial_count > MAX_TRIAL_ITEMS) return cache->trial;
    return cache->trial && cache->trial->idle_since < cache->idle->idle_since ? cache->trial
                                                                              : cache->idle;
}

static bool evict(Cache *cache, bool only_if_over) {
    pthread_mutex_lock(&cache->mutex);
    CacheEntry *oldest = !only_if_over || is_over_limits(cache) ? next_to_go(cache) : NULL;
    if (oldest) {
        take_from_idle(cache, oldest);
        unlist(cache, oldest);
    }
    pthread_mutex_unlock(&cache->mutex);
    if (!oldest) return false;
    cache->evictions++;
    destroy(oldest);
    return true;
}

bool cache_evict_one(Cache *cache) {
    return evict(cache, false);
}

void cache_release(CacheEntry *entry) {
    if (!entry) return;
    Cache *cache = entry->cache;
    pthread_mutex_lock(&cache->mutex);
    const bool is_unused = --entry->users == 0;
    const bool is_kept = entry->is_listed;
    if (is_unused && is_kept) add_to_idle(cache, entry);
    bool is_over = is_over_limits(cache);
    pthread_mutex_unlock(&cache->mutex);
    if (is_unused && !is_kept) destroy(entry);
    while (is_over) is_over = evict(cache, true);
}

void *cache_item(const CacheEntry *entry) {
    return entry->item.item;
}

bool cache_entry_has_key(const CacheEntry *entry, CacheKey key) {
    return entry->key_size == key.size && memcmp(entry->key, key.bytes, key.size) == 0;
}

void cache_forget(Cache *cache, uint64_t group) {
    CacheEntry *unused = NULL;
    pthread_mutex_lock(&cache->mutex);
    for (CacheEntry *entry = *group_list(cache, group), *next = NULL; entry; entry = next) {
        next = entry->group_next;
        if (entry->item.group != group) continue;
        unlist(cache, entry);
        if (entry->users > 0) continue;
        take_from_idle(cache, entry);
        entry->next = unused;
        unused = entry;
    }
    pthread_mutex_unlock(&cache->mutex);
    for (CacheEntry *next = NULL; unused; unused = next) {
        next = unused->next;
        destroy(unused);
    }
}

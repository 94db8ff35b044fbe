// A tenant's graphs and plans, by key. Each takes host memory that the tenant pays for, and any
// that is not in use can be evicted, the one used longest ago first.
//
// An item is on trial until its key comes a second time, and only a few are kept so. Calls that
// never repeat then push out nothing that does, and reuse memory that the processor still holds.
//
// A key holds all that its item depends on, so an item is never stale: it only stops being asked
// for. The mutex comes after every other lock, and is held for no call to the payer.
#pragma once

#include "protocol/status.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MAX_CACHED_ITEMS = 2048,
    MAX_CACHED_BYTES = 128 << 20,
    // An item of up to this size that cannot be paid for is used once, and not kept.
    UNCHARGED_ITEM_BYTES = 64 << 10,
    MAX_TRIAL_ITEMS = 16,
    CACHE_GROUP_LISTS = 256,
    CACHE_HISTORY_WORDS = 512,
};

typedef struct {
    void *context;
    Status (*charge)(void *context, size_t bytes); // never waits; it may evict
    void (*refund)(void *context, size_t bytes);
} Payer;

typedef struct CacheEntry CacheEntry;

typedef struct {
    Payer payer;
    pthread_mutex_t mutex;
    CacheEntry *table;
    CacheEntry *idle;  // oldest first
    CacheEntry *trial; // the same, for those on trial
    size_t trial_count;
    uint64_t releases;
    CacheEntry *groups[CACHE_GROUP_LISTS]; // by the group's remainder
    uint64_t history[CACHE_HISTORY_WORDS]; // a Bloom filter of the keys that were added lately
    size_t history_count;
    atomic_size_t bytes; // of all that is charged, in use or not
    _Atomic uint64_t evictions;
} Cache;

typedef struct {
    const void *bytes; // NULL: the item is not to be kept
    size_t size;
} CacheKey;

typedef struct {
    void *item;
    void (*destroy)(void *item);
    size_t bytes;
    uint64_t group; // for cache_forget(); 0 is none
} CacheItem;

void cache_init(Cache *cache, Payer payer);
// Nothing may be in use.
void cache_destroy(Cache *cache);

// Each gives an entry that is in use until it is released. The first gives NULL for a miss.
CacheEntry *cache_find(Cache *cache, CacheKey key);
// Takes the item, whatever the result.
Status cache_add(Cache *cache, CacheKey key, CacheItem item, CacheEntry **added);
// Takes NULL.
void cache_release(CacheEntry *entry);

void *cache_item(const CacheEntry *entry);
bool cache_entry_has_key(const CacheEntry *entry, CacheKey key);
// For an item in use that grows or shrinks.
Status cache_entry_charge(CacheEntry *entry, size_t bytes);
void cache_entry_refund(CacheEntry *entry, size_t bytes);

// False if everything is in use.
bool cache_evict_one(Cache *cache);
// Drops a group's items, each once it is no longer in use.
void cache_forget(Cache *cache, uint64_t group);

#include "daemon/store/registry.h"

#include "daemon/store/tenant.h"
#include "protocol/name.h"
#include "protocol/text.h"

#include <stdlib.h>
#include <string.h>

void registry_init(Registry *registry, Tenant *tenant, size_t slot_size) {
    *registry = (Registry){
        .mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, .tenant = tenant, .slot_size = slot_size};
}

// With room for the copies that a listing, a checkpoint and a restore make, which cannot be
// refused.
static size_t slot_cost(const Registry *registry, const char *name) {
    enum { NAME_COPIES = 4, DESCRIPTION_BYTES = 384 };
    return registry->slot_size + NAME_COPIES * strlen(name) + DESCRIPTION_BYTES;
}

static void slot_free(Slot *slot) {
    tenant_refund_host(slot->registry->tenant, slot_cost(slot->registry, slot->name));
    free(slot);
}

void registry_destroy(Registry *registry, void (*empty)(Slot *slot)) {
    // What one holds may refer to another.
    for (Slot *slot = registry->slots; slot && empty; slot = slot->hh.next)
        if (slot->exists) empty(slot);
    Slot *slot = registry->slots;
    HASH_CLEAR(hh, registry->slots);
    while (slot) {
        Slot *next = slot->hh.next;
        slot_free(slot);
        slot = next;
    }
}

void registry_lock(Registry *registry) {
    pthread_mutex_lock(&registry->mutex);
}

void registry_unlock(Registry *registry) {
    pthread_mutex_unlock(&registry->mutex);
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
static Slot *find(const Registry *registry, const char *name) {
    Slot *slot = NULL;
    HASH_FIND(hh, registry->slots, name, strlen(name), slot);
    return slot;
}

Slot *registry_find(const Registry *registry, const char *name) {
    Slot *slot = find(registry, name);
    return slot && slot->exists ? slot : NULL;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
static Slot *find_or_add(Registry *registry, const char *name) {
    const size_t length = strlen(name);
    Slot *slot = find(registry, name);
    if (slot) return slot;
    slot = calloc(1, registry->slot_size + length + 1);
    if (!slot) return NULL;
    *slot = (Slot){.registry = registry,
                   .name = memcpy((char *)slot + registry->slot_size, name, length + 1),
                   .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    tenant_charge_host_anyway(registry->tenant, slot_cost(registry, name));
    HASH_ADD_KEYPTR(hh, registry->slots, slot->name, length, slot);
    if (slot->hh.tbl) return slot;
    slot_free(slot);
    return NULL;
}

Status registry_pin(Registry *registry, const char *name, Slot **slot) {
    TRY(name_check(name));
    registry_lock(registry);
    *slot = find_or_add(registry, name);
    if (*slot) (*slot)->pins++;
    registry_unlock(registry);
    return *slot ? STATUS_OK : fail_out_of_host_memory();
}

Status registry_pin_if_room(Registry *registry, const char *name, Slot **slot) {
    TRY(name_check(name));
    registry_lock(registry);
    *slot = find(registry, name);
    if (*slot) (*slot)->pins++;
    registry_unlock(registry);
    if (*slot) return STATUS_OK;
    // A charge may wait, so it is made without the mutex, and held until the slot has its own.
    TRY(tenant_charge_host(registry->tenant, slot_cost(registry, name)));
    const Status status = registry_pin(registry, name, slot);
    tenant_refund_host(registry->tenant, slot_cost(registry, name));
    return status;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): uthash's macros
void slot_unpin_locked(Slot *slot) {
    if (--slot->pins > 0 || slot->exists) return;
    HASH_DEL(slot->registry->slots, slot);
    pthread_rwlock_destroy(&slot->lock);
    slot_free(slot);
}

void slot_unpin(Slot *slot) {
    Registry *registry = slot->registry;
    registry_lock(registry);
    slot_unpin_locked(slot);
    registry_unlock(registry);
}

void slot_lock(Slot *slot, Access access) {
    const bool writes = access == ACCESS_WRITE;
    if ((writes ? pthread_rwlock_trywrlock : pthread_rwlock_tryrdlock)(&slot->lock) == 0) return;
    slot->waiting++;
    (writes ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&slot->lock);
    slot->waiting--;
}

// A writer that wakes to check has lost its place, so readers leave the lock to it.
// ThreadSanitizer does not know the waits that take another clock.
static bool lock_briefly(Slot *slot, bool writes) {
    const struct timespec until = clock_timespec(clock_read(CLOCK_REALTIME) + 20 * MILLISECOND);
    if (writes) return pthread_rwlock_timedwrlock(&slot->lock, &until) == 0;
    if (pthread_rwlock_timedrdlock(&slot->lock, &until) != 0) return false;
    if (slot->overdue_writers == 0) return true;
    slot_unlock(slot);
    clock_sleep(MILLISECOND / 20);
    return false;
}

Status slot_lock_patiently(Slot *slot, Access access, const Patience *patience) {
    const bool writes = access == ACCESS_WRITE;
    if (writes ? slot_try_lock(slot)
               : slot->overdue_writers == 0 && pthread_rwlock_tryrdlock(&slot->lock) == 0)
        return STATUS_OK;
    Status status = patience->before_waiting(patience->context);
    slot->waiting++;
    bool is_overdue = false;
    while (status == STATUS_OK && !lock_briefly(slot, writes)) {
        if (writes && !is_overdue) slot->overdue_writers++;
        is_overdue = writes;
        status = patience->check(patience->context);
    }
    if (is_overdue) slot->overdue_writers--;
    slot->waiting--;
    return status;
}

bool slot_try_lock(Slot *slot) {
    return pthread_rwlock_trywrlock(&slot->lock) == 0;
}

void slot_yield(const Slot *slot) {
    if (slot->waiting == 0) return;
    const Nanoseconds deadline = clock_now() + 5 * MILLISECOND;
    while (slot->waiting > 0 && clock_now() < deadline) clock_sleep(MILLISECOND / 50);
}

Status slot_check_certain(const Slot *slot) {
    if (!slot->is_in_doubt) return STATUS_OK;
    return fail(
        STATUS_STORAGE_FAILED,
        "the disk failed while \"%s\" was changed; a restart shows whether the change stands",
        slot->name);
}

void slot_unlock(Slot *slot) {
    pthread_rwlock_unlock(&slot->lock);
}

Status registry_open(Registry *registry, const char *name, Access access, Slot **slot) {
    TRY(registry_pin(registry, name, slot));
    slot_lock(*slot, access);
    return STATUS_OK;
}

void slot_close(Slot *slot) {
    slot_unlock(slot);
    slot_unpin(slot);
}

// Each entry is a name and then a description, both ending in a NUL.
static size_t gather(Registry *registry, const char *prefix, SlotDescriber *describe,
                     Text *entries) {
    size_t count = 0;
    registry_lock(registry);
    for (const Slot *slot = registry->slots; slot && !entries->failed; slot = slot->hh.next) {
        if (!slot->exists || !starts_with(slot->name, prefix)) continue;
        text_append(entries, slot->name, strlen(slot->name) + 1);
        describe(entries, slot);
        text_append(entries, "", 1);
        count++;
    }
    registry_unlock(registry);
    return count;
}

static const char *next_string(const char *string) {
    return string + strlen(string) + 1;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static Status append_sorted(const Listing *listing, const char *entries, size_t count) {
    const char **names = (const char **)calloc(count + 1, sizeof *names);
    if (!names) return fail_out_of_host_memory();
    for (size_t i = 0; i < count; i++)
        names[i] = i == 0 ? entries : next_string(next_string(names[i - 1]));
    qsort((void *)names, count, sizeof *names, compare_names);
    Text *text = listing->text;
    const size_t start = text->size;
    for (size_t i = 0; i < count; i++) {
        const char *description = next_string(names[i]);
        if (*description && text->size > start) text_append_string(text, listing->separator);
        text_append_string(text, description);
    }
    free((void *)names);
    return STATUS_OK;
}

Status registry_list(Registry *registry, const char *prefix, const Listing *listing) {
    Text entries = {.meter = listing->text->meter};
    const size_t count = gather(registry, prefix, listing->describe, &entries);
    Status status = text_status(&entries);
    if (status == STATUS_OK) status = append_sorted(listing, entries.data, count);
    text_free(&entries);
    return status;
}

#include "daemon/store/claims.h"

#include "protocol/array.h"
#include "protocol/text.h"

static Status make_room(Claims *claims) {
    Claim *items = array_grow(claims->items, claims->count, sizeof *items);
    if (!items) return fail_out_of_host_memory();
    claims->items = items;
    return STATUS_OK;
}

Status claims_add(Claims *claims, const char *name, Access access, Resident **resident) {
    TRY(make_room(claims));
    Slot *slot = NULL;
    TRY(registry_pin_if_room(&claims->tenant->tensors, name, &slot));
    claims->items[claims->count++] = (Claim){(Resident *)slot, access};
    if (resident) *resident = (Resident *)slot;
    return STATUS_OK;
}

static Status add_prefixed_locked(Claims *claims, const char *prefix) {
    for (Slot *slot = claims->tenant->tensors.slots; slot; slot = slot->hh.next) {
        if (!slot->exists || !starts_with(slot->name, prefix)) continue;
        TRY(make_room(claims));
        slot->pins++;
        claims->items[claims->count++] = (Claim){(Resident *)slot, ACCESS_READ};
    }
    return STATUS_OK;
}

Status claims_add_prefixed(Claims *claims, const char *prefix) {
    registry_lock(&claims->tenant->tensors);
    const Status status = add_prefixed_locked(claims, prefix);
    registry_unlock(&claims->tenant->tensors);
    return status;
}

void claims_write_parameters(Claims *claims, const Optimizer *optimizer) {
    registry_lock(&claims->tenant->tensors);
    for (Claim *claim = claims->items; claim < claims->items + claims->count; claim++)
        if (claim->resident->optimizer == optimizer) claim->access = ACCESS_WRITE;
    registry_unlock(&claims->tenant->tensors);
}

// Of the claims on one tensor, a write comes first.
static int compare_claims(const void *left, const void *right) {
    const Claim *a = left;
    const Claim *b = right;
    if (a->resident == b->resident) return (int)b->access - (int)a->access;
    return (uintptr_t)a->resident < (uintptr_t)b->resident ? -1 : 1;
}

static void sort_and_merge(Claims *claims) {
    Claim *items = claims->items;
    qsort(items, claims->count, sizeof *items, compare_claims);
    size_t kept = 1;
    for (size_t i = 1; i < claims->count; i++) {
        if (items[i].resident == items[kept - 1].resident)
            slot_unpin(&items[i].resident->slot);
        else
            items[kept++] = items[i];
    }
    claims->count = kept;
}

void claims_lock(Claims *claims) {
    if (claims->count > 1) sort_and_merge(claims);
    for (size_t i = 0; i < claims->count; i++)
        slot_lock(&claims->items[i].resident->slot, claims->items[i].access);
}

Status claims_lock_patiently(Claims *claims, const Patience *patience) {
    if (claims->count > 1) sort_and_merge(claims);
    for (size_t i = 0; i < claims->count; i++) {
        const Claim *claim = &claims->items[i];
        const Status status = slot_lock_patiently(&claim->resident->slot, claim->access, patience);
        if (status == STATUS_OK) continue;
        while (i > 0) slot_unlock(&claims->items[--i].resident->slot);
        return status;
    }
    return STATUS_OK;
}

void claims_unlock(Claims *claims) {
    for (size_t i = 0; i < claims->count; i++) {
        resident_touch(claims->items[i].resident);
        slot_unlock(&claims->items[i].resident->slot);
    }
}

void claims_free(Claims *claims) {
    if (claims->count > 0) {
        registry_lock(&claims->tenant->tensors);
        for (size_t i = 0; i < claims->count; i++)
            slot_unpin_locked(&claims->items[i].resident->slot);
        registry_unlock(&claims->tenant->tensors);
    }
    free(claims->items);
    *claims = (Claims){.tenant = claims->tenant};
}

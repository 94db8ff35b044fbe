#include "daemon/service/functions.h"

#include "daemon/store/linking.h"

#include <stdlib.h>

// Longer text is nearly all data, which does not come again.
enum { LONGEST_KEPT_SOURCE = 8 << 20 };

// A key's first byte tells its kind: 0 for a plan, 1 for this, and any other for a source.
typedef struct {
    uint64_t kind;
    const Operator *op;
    Attribute attributes[MAX_PARAMETERS];
} OpKey;

typedef struct {
    Function *function;
    Cache *cache;
} CachedFunction;

// Nothing can ask for its plans any more. An op's are small, and are left to grow old.
static void destroy(void *item) {
    CachedFunction *kept = item;
    if (!kept->function->op) cache_forget(kept->cache, kept->function->serial);
    function_destroy(kept->function);
    free(kept);
}

static HeldFunction hold(CacheEntry *entry) {
    return (HeldFunction){entry ? ((const CachedFunction *)cache_item(entry))->function : NULL,
                          entry};
}

Status function_keep(const Context *context, CacheKey source, Function *function,
                     HeldFunction *held) {
    Cache *cache = &context->tenant->cache;
    CachedFunction *kept = malloc(sizeof *kept);
    if (!kept) {
        function_destroy(function);
        return fail_out_of_host_memory();
    }
    *kept = (CachedFunction){function, cache};
    CacheEntry *entry = NULL;
    TRY(cache_add(cache, source.size <= LONGEST_KEPT_SOURCE ? source : (CacheKey){0},
                  (CacheItem){kept, destroy, function_bytes(function),
                              function->use_count > 0 ? MODEL_CALLERS_GROUP : 0},
                  &entry));
    *held = hold(entry);
    return STATUS_OK;
}

HeldFunction function_for_source(const Context *context, CacheKey source) {
    const bool may_be_kept = source.bytes && source.size <= LONGEST_KEPT_SOURCE;
    return hold(may_be_kept ? cache_find(&context->tenant->cache, source) : NULL);
}

Status function_for_op(const Context *context, const Operator *op, const Attribute *attributes,
                       size_t count, HeldFunction *held) {
    OpKey described;
    described.kind = 1;
    described.op = op;
    memcpy(described.attributes, attributes, count * sizeof *attributes);
    const CacheKey key = {&described, offsetof(OpKey, attributes) + count * sizeof *attributes};
    *held = function_for_source(context, key);
    if (held->function) return STATUS_OK;
    Function *function = NULL;
    const Status status = function_create_for_op(op, attributes, count, &function);
    if (status == STATUS_OK) return function_keep(context, key, function, held);
    function_destroy(function);
    return status;
}

Status function_link(const Context *context, HeldFunction *held, Linkage *linkage) {
    Tenant *tenant = context->tenant;
    TRY(linkage_resolve(linkage, tenant, held->function, !tenant->device->is_restoring));
    if (linkage_fits(linkage, held->function)) return STATUS_OK;
    linkage_free(linkage);
    function_release(held);
    cache_forget(&tenant->cache, MODEL_CALLERS_GROUP);
    return STATUS_OK;
}

void function_release(HeldFunction *held) {
    cache_release(held->entry);
    *held = (HeldFunction){0};
}

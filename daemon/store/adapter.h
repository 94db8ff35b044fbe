// What a model that is an adapter has besides its file: the seed of its first weights, and a hold
// on one version of its base. It is counted, and the hold ends with the last reference.
#pragma once

#include "daemon/store/model.h"

struct Adapter {
    atomic_size_t references;
    ModelHold base;
    uint64_t seed;
};

// The version may be NEWEST_VERSION. Release the adapter whatever the result.
Status adapter_create(Tenant *tenant, const char *base, uint64_t version, uint64_t seed,
                      Adapter **adapter);
// Both take NULL.
Adapter *adapter_retain(Adapter *adapter);
void adapter_release(Adapter *adapter);

// Refuses if an adapter has that base, and with a version, that one.
Status check_has_no_adapter(const ModelSlot *base, const ModelVersion *version);

static inline const ModelLink *adapter_base_link(const Adapter *adapter) {
    return adapter->base.pinned->linkage.links;
}

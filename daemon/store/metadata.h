// The `__metadata__` of a safetensors file, which the tensors that came from it share. It is
// charged to their tenant, and never changes.
#pragma once

#include "daemon/store/tenant.h"

typedef struct Metadata Metadata;

// `pairs` has keys and values in turn, and then NULL.
Status metadata_create(Tenant *tenant, const char *const *pairs, Metadata **created);
// Both take NULL.
Metadata *metadata_retain(Metadata *metadata);
void metadata_release(Metadata *metadata);

// Its keys and values in turn: the first after NULL, and NULL after the last.
const char *metadata_next(const Metadata *metadata, const char *previous);

// The entries of all these, apart from keys on which they disagree: keys and values in turn, and
// then NULL. The strings stay theirs; free the array. `sources` may have repeats, and gets sorted.
Status metadata_merge(const Metadata **sources, size_t count, const char ***merged);

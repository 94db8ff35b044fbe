// The `__metadata__` of a safetensors file, which the tensors that came from it share. It is
// charged to their tenant, and never changes.
#pragma once

#include "daemon/store/tenant.h"

#include <jansson.h>

typedef struct Metadata Metadata;

// `object` must map strings to strings.
Status metadata_create(Tenant *tenant, json_t *object, Metadata **created);
// Both take NULL.
Metadata *metadata_retain(Metadata *metadata);
void metadata_release(Metadata *metadata);

// Appends it as a JSON object.
void metadata_print(Text *text, const Metadata *metadata);

// The entries of all these, apart from keys on which they disagree: keys and values in turn, and
// then NULL. The strings stay theirs; free the array. `sources` may have repeats, and gets sorted.
Status metadata_merge(const Metadata **sources, size_t count, const char ***merged);

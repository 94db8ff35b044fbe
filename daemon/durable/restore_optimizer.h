// One optimizer, from its record in the manifest.
#pragma once

#include "daemon/durable/loader.h"

// Its tensors have been restored. It takes the buffers of its state from the items.
Status optimizer_restore(Tenant *tenant, const char *name, json_t *record,
                         const LoadedItems *items);

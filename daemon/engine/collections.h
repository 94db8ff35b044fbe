// Many tensors at once, as safetensors: those with a prefix, or an optimizer's state.
#pragma once

#include "daemon/engine/safetensors_intake.h"

// A file to be sent: `head`, and then the buffers' bytes. Zero is an empty one.
typedef struct {
    Text head;
    Buffer **buffers;
    size_t count;
} Collection;

// Takes over the reference, whatever the result.
Status collection_add(Collection *collection, Buffer *buffer);
void collection_free(Collection *collection);

// Each is one moment's.
Status tensors_collect(Tenant *tenant, const char *prefix, Collection *collection);
Status optimizer_collect_state(Tenant *tenant, const char *name, Collection *collection);

// Stores every tensor or none, and appends an array of their descriptions.
Status tensors_put_all(Tenant *tenant, const char *prefix, SafetensorsIntake *intake, Text *reply);
// Replaces all of its state. A parameter that the file leaves out starts again.
Status optimizer_put_state(Tenant *tenant, const char *name, SafetensorsIntake *intake);

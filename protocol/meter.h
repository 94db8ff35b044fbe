#pragma once

#include "protocol/status.h"

#include <stddef.h>

// Is asked before memory is taken, and may refuse. Nothing is given back through it: its owner
// settles the whole when that memory has been freed. Zero is one that allows anything.
typedef struct {
    Status (*charge)(void *context, size_t bytes);
    void *context;
} Meter;

static inline Status meter_charge(Meter meter, size_t bytes) {
    return meter.charge ? meter.charge(meter.context, bytes) : STATUS_OK;
}

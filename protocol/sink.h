#pragma once

#include "protocol/status.h"

#include <stddef.h>

// Where a decoder sends a tensor's bytes, in order and in pieces of any size.
typedef struct {
    Status (*write)(void *context, const void *bytes, size_t count);
    void *context;
} Sink;

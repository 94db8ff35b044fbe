// What computed a result. Another build, kind of device or library may give other bits.
#pragma once

#include "kernels/backend.h"

typedef struct {
    char text[sizeof(((Backend *)NULL)->kind) + 96];
} Maker;

Maker maker_of(const Backend *backend);

typedef struct {
    char text[256];
} Libraries;

// Those that are loaded. Given an `earlier` such text, it loads and lists the kinds that that has.
Libraries libraries_of(Backend *backend, const char *earlier);

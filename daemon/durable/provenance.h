// What computed a result. Another build, kind of device or library may give other bits.
#pragma once

#include "kernels/backend.h"

typedef struct {
    char text[sizeof(((Backend *)NULL)->kind) + 96];
} Maker;

Maker maker_of(const Backend *backend);

// Where in shared memory a step's gradients lie, in the order of the optimizer's parameters. It
// spares a request their names, types and shapes.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { NO_GRADIENT = -1 };

typedef struct {
    const char **regions;
    size_t region_count;
    int64_t *indices; // each parameter's, among the regions, or NO_GRADIENT
    uint64_t *offsets;
    size_t count;
} GradientTable;

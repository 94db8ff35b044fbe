// Random numbers, each a function of a generator's state and of its own position. They are written
// once for both back ends, in math/draw_formulas.h, and have the same bits on both.
#pragma once

#include "kernels/map.h"

typedef enum {
    DRAWS_UNIFORM, // from `first` up to `second`, which is left out
    DRAWS_INTEGER, // the same
    DRAWS_NORMAL,  // with the mean `first` and the deviation `second`
    DRAWS_GUMBEL,  // plus `first`
    // Draws nothing: an element of `first`, which is the largest of such a line, must be finite.
    DRAWS_CHECK_FINITE,
} DrawKind;

// A task for each element of the result.
typedef struct {
    DrawKind kind;
    const uint64_t *generator; // the seed and the counter
    Tensor result;
    Operand first;
    Operand second;
} Draws;

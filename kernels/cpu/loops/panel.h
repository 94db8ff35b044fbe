// The inner loops of convolutions: some rows, wherever they lie, times a narrow matrix.
#pragma once

#include "kernels/cpu/images.h"
#include "kernels/math/real.h"

enum { TILE_ROWS = 6, PANEL_ROWS = 17 * TILE_ROWS };

typedef struct {
    _Alignas(64) real at[PANEL_CHANNELS];
} Sums;

typedef struct {
    size_t count;
    size_t step; // from one of a row's terms to the next
    const real *terms[PANEL_ROWS];
    Sums *sums[PANEL_ROWS];
} PanelRows;

typedef struct {
    const real *data;
    size_t depth;
    size_t columns; // PANEL_CHANNELS at most
    size_t pitch;
} Panel;

#define panel_multiply PASS_NAME(panel_multiply)
#define write_result PASS_NAME(write_result)

// Adds each row times the panel to its sums. A sum's bits do not depend on the other rows.
void panel_multiply(const PanelRows *rows, Panel panel);

// Writes `count` channels of a pixel of y or x, from `channel` on, with all that follows the sum.
void write_result(const Convolution *convolution, const real *sums, size_t pixel, size_t channel,
                  size_t count);

static inline void add_row(PanelRows *rows, const real *terms, Sums *sums) {
    rows->terms[rows->count] = terms;
    rows->sums[rows->count++] = sums;
}

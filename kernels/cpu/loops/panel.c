#include "kernels/cpu/loops/panel.h"

#include <string.h>

// A tile's sums take three quarters of the registers.
#ifdef __AVX512F__
enum { REGISTER_BYTES = 64, TILE_REGISTERS = 4 };
#elif defined(__AVX2__)
enum { REGISTER_BYTES = 32, TILE_REGISTERS = 2 };
#else
enum { REGISTER_BYTES = 16, TILE_REGISTERS = 2 };
#endif

// So many terms are added up by themselves, which bounds the rounding of a long sum.
enum { LANES = REGISTER_BYTES / sizeof(real), RUN = 256, CACHE_LINE = 64 };

typedef real Register
    __attribute__((vector_size(REGISTER_BYTES), aligned(sizeof(real)), may_alias));

// RUN terms at most, for some of a panel's columns.
typedef struct {
    const PanelRows *rows;
    const real *factors;
    size_t pitch;
    size_t first_term;
    size_t depth;
    size_t column;
} Run;

// Each term also fetches one line from `ahead` on, so that the next run need not wait for memory.
FORMULA void multiply_tile(const Run *run, size_t first_row, size_t rows, size_t registers,
                           uintptr_t ahead) {
    const size_t step = run->rows->step;
    const real *terms[TILE_ROWS];
    Register sums[TILE_ROWS][TILE_REGISTERS];
#pragma GCC unroll 6
    for (size_t i = 0; i < rows; i++) {
        terms[i] = run->rows->terms[first_row + i];
#pragma GCC unroll 4
        for (size_t j = 0; j < registers; j++) sums[i][j] = (Register){0};
    }
    const real *factors = run->factors;
    for (size_t at = run->first_term * step, left = run->depth; left > 0; left--, at += step) {
        __builtin_prefetch((const void *)ahead, 0, 2); // NOLINT(performance-no-int-to-ptr)
#pragma GCC unroll 6
        for (size_t i = 0; i < rows; i++) {
#pragma GCC unroll 4
            for (size_t j = 0; j < registers; j++)
                sums[i][j] += terms[i][at] * ((const Register *)factors)[j];
        }
        factors += run->pitch;
        ahead += CACHE_LINE;
    }
#pragma GCC unroll 6
    for (size_t i = 0; i < rows; i++) {
        Register *totals = (Register *)(run->rows->sums[first_row + i]->at + run->column);
#pragma GCC unroll 4
        for (size_t j = 0; j < registers; j++) totals[j] += sums[i][j];
    }
}

FORMULA void multiply_run(const Run *run, size_t registers) {
    const size_t count = run->rows->count;
    const size_t bytes = run->depth * run->pitch * sizeof(real);
    const uintptr_t next = (uintptr_t)run->factors + bytes;
    size_t row = 0;
    for (size_t fetched = 0; row + TILE_ROWS <= count; row += TILE_ROWS) {
        multiply_tile(run, row, TILE_ROWS, registers, next + fetched);
        if (fetched + run->depth * CACHE_LINE < bytes) fetched += run->depth * CACHE_LINE;
    }
    for (; row + 2 <= count; row += 2) multiply_tile(run, row, 2, registers, next);
    if (row < count) multiply_tile(run, row, 1, registers, next);
}

// Columns that fill no register are padded with zeros.
static void multiply_remainder(Run run, size_t columns) {
    Register padded[RUN];
    for (size_t i = 0; i < run.depth; i++) {
        padded[i] = (Register){0};
        memcpy(&padded[i], run.factors + i * run.pitch, columns * sizeof(real));
    }
    run.factors = (const real *)padded;
    run.pitch = LANES;
    multiply_run(&run, 1);
}

void panel_multiply(const PanelRows *rows, Panel panel) {
    for (size_t first = 0; rows->count > 0 && first < panel.depth; first += RUN) {
        for (size_t column = 0, width = 0; column < panel.columns; column += width) {
            const Run run = {rows,  panel.data + first * panel.pitch + column, panel.pitch,
                             first, min_size(RUN, panel.depth - first),        column};
            const size_t registers = (panel.columns - column) / LANES;
            width = LANES;
            if (registers >= TILE_REGISTERS) {
                multiply_run(&run, TILE_REGISTERS);
                width *= TILE_REGISTERS;
            } else if (registers >= 2) {
                multiply_run(&run, 2);
                width *= 2;
            } else if (registers == 1) {
                multiply_run(&run, 1);
            } else {
                multiply_remainder(run, panel.columns - column);
            }
        }
    }
}

void write_result(const Convolution *convolution, const real *sums, size_t pixel, size_t channel,
                  size_t count) {
    static const Sums zeros;
    if (convolution->goal == CONVOLVE_FOR_X) {
        memcpy((real *)convolution->x + pixel * convolution->inputs + channel, sums,
               count * sizeof(real));
        return;
    }
    const size_t at = pixel * convolution->outputs + channel;
    real *y = (real *)convolution->y + at;
    const real *bias = convolution->has_bias ? (const real *)convolution->bias + channel : zeros.at;
    const real *residual =
        convolution->has_residual ? (const real *)convolution->residual + at : zeros.at;
    const real lowest = convolution->clamps ? (real)convolution->lowest : -(real)INFINITY;
    const real highest = convolution->clamps ? (real)convolution->highest : (real)INFINITY;
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        y[i] = clamp(sums[i] + bias[i] + residual[i], lowest, highest);
}

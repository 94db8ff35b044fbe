// A bundle of scores on its way to probabilities: exp(score - peak) over the sum of those.
#pragma once

#include "kernels/cpu/loops/bundle.h"

typedef struct {
    const Bundle *bundle;
    const Tensor *tensor;
    const char *companions[2]; // data laid out as the scores, to fetch ahead; the caller sets them
    real peaks[VECTOR];
    Window scores;
    Window exponentials;
} Logits;

#define logits_open PASS_NAME(logits_open)
#define logits_add_exponentials PASS_NAME(logits_add_exponentials)
#define logits_exponentials PASS_NAME(logits_exponentials)

// Finds the peaks. They pass over NaN, which still reaches the sum through its exponential.
void logits_open(Logits *logits, const Bundle *bundle, const Tensor *tensor);

// exp(score - peak) for the chunk at `first`, padded with 0.
const real *logits_exponentials(Logits *logits, size_t first);
// The same for the first pass over them, which also adds each lane's to `totals`.
__attribute__((nonnull)) const real *logits_add_exponentials(Logits *logits, size_t first,
                                                             double *totals);

// Starts a line on its way to the cache. It may lie beyond the data, so the sum is of integers.
static inline void fetch(const void *data, size_t offset) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch((const void *)((uintptr_t)data + offset), 0, 2);
}

static inline void raise_peaks(real *restrict peaks, const real *scores, size_t count) {
    FOR_CHUNK(start, lane, count)
        peaks[lane] = scores[start + lane] > peaks[lane] ? scores[start + lane] : peaks[lane];
}

static inline real highest_peak(const real *peaks) {
    real peak = -REAL(INFINITY);
#pragma omp simd reduction(max : peak)
    for (size_t lane = 0; lane < VECTOR; lane++) peak = peaks[lane] > peak ? peaks[lane] : peak;
    return peak;
}

static inline const real *logits_scores(Logits *logits, size_t first) {
    return window_read(&logits->scores, logits->bundle, logits->tensor, first, -REAL(INFINITY));
}

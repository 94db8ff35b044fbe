#include "kernels/cpu/loops/logits.h"

// Lower exponents give next to nothing, and take the vector exp's scalar path, which would slow
// down every row that is masked with -inf.
#define LOWEST_EXPONENT BY_PRECISION(-87, -707)

static void raise_peaks(real *restrict peaks, const real *scores, size_t count) {
    FOR_CHUNK(start, lane, count)
        peaks[lane] = scores[start + lane] > peaks[lane] ? scores[start + lane] : peaks[lane];
}

static void join_peaks(real *peaks) {
    real peak = -REAL(INFINITY);
#pragma omp simd reduction(max : peak)
    for (size_t lane = 0; lane < VECTOR; lane++) peak = peaks[lane] > peak ? peaks[lane] : peak;
    FOR_LANES(lane) peaks[lane] = peak;
}

void logits_open(Logits *logits, const Bundle *bundle, const Tensor *tensor) {
    logits->bundle = bundle;
    logits->tensor = tensor;
    window_reset(&logits->scores);
    window_reset(&logits->exponentials);
    FOR_LANES(lane) logits->peaks[lane] = -REAL(INFINITY);
    FOR_CHUNKS(first, bundle)
        raise_peaks(logits->peaks, logits_scores(logits, first), chunk_count(bundle, first));
    if (!bundle->side_by_side) join_peaks(logits->peaks);
}

const real *logits_exponentials(Logits *logits, size_t first) {
    real *values = logits->exponentials.values;
    if (logits->exponentials.first == first) return values;
    logits->exponentials.first = first;
    const real *scores = logits_scores(logits, first);
    const size_t count = chunk_count(logits->bundle, first);
    // In one loop the compiler would hand exp the exponent from before its bound.
    FOR_CHUNK(start, lane, count)
        values[start + lane] =
            at_least(scores[start + lane] - logits->peaks[lane], LOWEST_EXPONENT);
    FOR_VECTORS(i, whole_vectors(count)) {
        const real exponential = real_exp(values[i]);
        values[i] = values[i] == LOWEST_EXPONENT ? 0 : exponential;
    }
    return values;
}

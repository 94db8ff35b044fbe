#include "kernels/cpu/loops/logits.h"

void logits_open(Logits *logits, const Bundle *bundle, const Tensor *tensor) {
    logits->bundle = bundle;
    logits->tensor = tensor;
    window_reset(&logits->scores);
    window_reset(&logits->exponentials);
    FOR_LANES(lane) logits->peaks[lane] = -REAL(INFINITY);
    FOR_CHUNKS(first, bundle)
        raise_peaks(logits->peaks, logits_scores(logits, first), chunk_count(bundle, first));
    if (!bundle->side_by_side) set_lanes(logits->peaks, 0, highest_peak(logits->peaks));
}

// The exponentials keep the processor busy and the memory idle, so they fetch what comes next: the
// next row's scores, and this row of the tensors that the caller turns to after them.
typedef struct {
    const char *starts[3];
    size_t element_size;
} Lookahead;

static Lookahead look_ahead(const Logits *logits, size_t first) {
    const Bundle *bundle = logits->bundle;
    const size_t size = datatype_size(logits->tensor->datatype);
    const char *scores = logits->tensor->data;
    if (bundle->side_by_side) return (Lookahead){{scores, scores, scores}, 0};
    const size_t offset = (bundle->starts[0] + first) * size;
    const bool is_last = bundle->first_row + 1 == bundle->axis.outer;
    Lookahead ahead = {{scores + offset + (is_last ? 0 : bundle->size * size)}, size};
    for (size_t k = 0; k < COUNT_OF(logits->companions); k++)
        ahead.starts[k + 1] = (logits->companions[k] ? logits->companions[k] : scores) + offset;
    return ahead;
}

// A block's sums are short enough for `real`.
FORMULA void exponentiate(Logits *logits, size_t first, double *restrict totals) {
    const real *scores = logits_scores(logits, first);
    const size_t count = chunk_count(logits->bundle, first);
    const Lookahead ahead = totals ? look_ahead(logits, first) : (Lookahead){0};
    real *values = logits->exponentials.values;
    logits->exponentials.first = first;
    for (size_t block = 0; block < count; block += BLOCK) {
        real sums[VECTOR] = {0};
        for (size_t start = block; start < min_size(count, block + BLOCK); start += VECTOR) {
            for (size_t k = 0; totals && k < COUNT_OF(ahead.starts); k++)
                fetch(ahead.starts[k], start * ahead.element_size);
            FOR_LANES(lane) {
                const real exponential = real_decay(scores[start + lane] - logits->peaks[lane]);
                values[start + lane] = exponential;
                sums[lane] += exponential;
            }
        }
        if (totals)
            FOR_LANES(lane) totals[lane] += (double)sums[lane];
    }
}

const real *logits_add_exponentials(Logits *logits, size_t first, double *totals) {
    exponentiate(logits, first, totals);
    return logits->exponentials.values;
}

const real *logits_exponentials(Logits *logits, size_t first) {
    if (logits->exponentials.first != first) exponentiate(logits, first, NULL);
    return logits->exponentials.values;
}

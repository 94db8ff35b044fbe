// softmax and log_softmax of short contiguous rows. Alone, such a row is a chain of steps that each
// wait for the last. So a vector's worth of rows takes each step together.
#include "kernels/cpu/loops/logits.h"

typedef struct {
    size_t count;
    size_t width; // a row's length, in whole vectors
    real peaks[VECTOR];
    real totals[VECTOR];
    _Alignas(64) real values[VECTOR][LONGEST_SHORT_ROW];
} ShortRows;

// The next rows' scores, and where these rows' results will go.
typedef struct {
    const char *scores;
    const char *result;
    size_t element_size;
} Ahead;

static void read_scores(ShortRows *rows, const Softmax *softmax, size_t first) {
    const size_t length = softmax->axis.length;
    for (size_t row = 0; row < rows->count; row++) {
        FOR_LANES(lane) rows->values[row][rows->width - VECTOR + lane] = -REAL(INFINITY);
        block_read(rows->values[row], softmax->x.data, softmax->x.datatype, (first + row) * length,
                   length);
    }
}

static void find_peaks(ShortRows *rows) {
    for (size_t row = 0; row < rows->count; row++) {
        real peaks[VECTOR];
        FOR_LANES(lane) peaks[lane] = -REAL(INFINITY);
        raise_peaks(peaks, rows->values[row], rows->width);
        rows->peaks[row] = highest_peak(peaks);
    }
}

// Leaves each score less its peak, or the exponential of that. Meanwhile it fetches `ahead`.
FORMULA void add_exponentials(ShortRows *rows, bool logarithm, Ahead ahead) {
    FOR_LANES(lane) rows->totals[lane] = 1;
    for (size_t row = 0; row < rows->count; row++) {
        real *values = rows->values[row];
        const real peak = rows->peaks[row];
        real sums[VECTOR] = {0};
        for (size_t start = 0; start < rows->width; start += VECTOR) {
            const size_t offset = (row * rows->width + start) * ahead.element_size;
            fetch(ahead.scores, offset);
            fetch(ahead.result, offset);
            FOR_LANES(lane) {
                const real shifted = values[start + lane] - peak;
                const real exponential = real_decay(shifted);
                values[start + lane] = logarithm ? shifted : exponential;
                sums[lane] += exponential;
            }
        }
        real total = 0;
#pragma omp simd reduction(+ : total)
        for (size_t lane = 0; lane < VECTOR; lane++) total += sums[lane];
        rows->totals[row] = total;
    }
}

FORMULA void write_results(ShortRows *rows, const Softmax *softmax, bool logarithm, size_t first) {
    const size_t length = softmax->axis.length;
    real scales[VECTOR];
    FOR_LANES(lane)
        scales[lane] = logarithm ? real_log(rows->totals[lane]) : 1 / rows->totals[lane];
    for (size_t row = 0; row < rows->count; row++) {
        real *values = rows->values[row];
        const real scale = scales[row];
        FOR_VECTORS(i, rows->width) values[i] = logarithm ? values[i] - scale : values[i] * scale;
        block_write(values, softmax->result.data, softmax->result.datatype, (first + row) * length,
                    length);
    }
}

FORMULA void take_rows(const Softmax *softmax, bool logarithm, size_t first, size_t end) {
    const size_t size = datatype_size(softmax->x.datatype);
    const size_t row_bytes = softmax->axis.length * size;
    ShortRows rows;
    rows.width = whole_vectors(softmax->axis.length);
    for (size_t row = first; row < end; row += rows.count) {
        rows.count = min_size(VECTOR, end - row);
        read_scores(&rows, softmax, row);
        find_peaks(&rows);
        add_exponentials(&rows, logarithm,
                         (Ahead){(const char *)softmax->x.data + (row + rows.count) * row_bytes,
                                 (const char *)softmax->result.data + row * row_bytes, size});
        write_results(&rows, softmax, logarithm, row);
    }
}

void PASS_NAME(cpu_short_softmax_rows)(const Softmax *softmax, size_t first, size_t end) {
    if (softmax->logarithm)
        take_rows(softmax, true, first, end);
    else
        take_rows(softmax, false, first, end);
}

// softmax, log_softmax and their gradients. With p the probabilities and g the upstream gradient,
// those are p * (g - sum(p * g)) and g - p * sum(g).
#include "kernels/cpu/loops/logits.h"

typedef struct {
    const Softmax *softmax;
    Bundle bundle;
    Logits logits;
    Window upstream;
    Window result;
    real totals[VECTOR]; // of the exponentials
    real pulls[VECTOR];  // the sum in the gradient
} Rows;

static const real *upstream_of(Rows *rows, size_t first) {
    return window_read(&rows->upstream, &rows->bundle, &rows->softmax->upstream, first, 0);
}

static void add_products(double *restrict sums, const real *a, const real *b, size_t count) {
    FOR_CHUNK(start, lane, count) sums[lane] += (double)(a[start + lane] * b[start + lane]);
}

static void sum_rows(Rows *rows) {
    const Softmax *softmax = rows->softmax;
    double totals[VECTOR] = {0};
    double pulls[VECTOR] = {0};
    FOR_CHUNKS(first, &rows->bundle) {
        const size_t count = chunk_count(&rows->bundle, first);
        const real *exponentials = logits_add_exponentials(&rows->logits, first, totals);
        if (!tensor_is_present(&softmax->upstream)) continue;
        if (softmax->logarithm)
            add_chunk(pulls, upstream_of(rows, first), count);
        else
            add_products(pulls, exponentials, upstream_of(rows, first), count);
    }
    join_sums(&rows->bundle, totals);
    FOR_LANES(lane) rows->totals[lane] = (real)totals[lane];
    if (!tensor_is_present(&softmax->upstream)) return;
    join_sums(&rows->bundle, pulls);
    FOR_LANES(lane) rows->pulls[lane] = (real)(pulls[lane] / totals[lane]);
}

static void write_logarithms(Rows *rows, size_t first, real *restrict result) {
    const real *scores = logits_scores(&rows->logits, first);
    real logarithms[VECTOR];
    FOR_LANES(lane) logarithms[lane] = real_log(rows->totals[lane]);
    FOR_CHUNK(start, lane, chunk_count(&rows->bundle, first))
        result[start + lane] = scores[start + lane] - rows->logits.peaks[lane] - logarithms[lane];
}

static void write_probabilities(Rows *rows, size_t first, real *restrict result) {
    const real *exponentials = logits_exponentials(&rows->logits, first);
    real scales[VECTOR];
    FOR_LANES(lane) scales[lane] = 1 / rows->totals[lane];
    FOR_CHUNK(start, lane, chunk_count(&rows->bundle, first))
        result[start + lane] = exponentials[start + lane] * scales[lane];
}

static void write_gradient(Rows *rows, size_t first, real *restrict result) {
    const size_t count = chunk_count(&rows->bundle, first);
    const real *upstream = upstream_of(rows, first);
    if (rows->softmax->logarithm) {
        const real *exponentials = logits_exponentials(&rows->logits, first);
        FOR_CHUNK(start, lane, count)
            result[start + lane] =
                upstream[start + lane] - exponentials[start + lane] * rows->pulls[lane];
    } else {
        write_probabilities(rows, first, result);
        FOR_CHUNK(start, lane, count)
            result[start + lane] *= upstream[start + lane] - rows->pulls[lane];
    }
}

static void write_rows(Rows *rows) {
    const Softmax *softmax = rows->softmax;
    FOR_CHUNKS(first, &rows->bundle) {
        real *result = window_target(&rows->result, &rows->bundle, &softmax->result, first);
        if (tensor_is_present(&softmax->upstream))
            write_gradient(rows, first, result);
        else if (softmax->logarithm)
            write_logarithms(rows, first, result);
        else
            write_probabilities(rows, first, result);
        window_commit(&rows->result, &rows->bundle, &softmax->result, first);
    }
}

void PASS_NAME(cpu_softmax_rows)(const Softmax *softmax, size_t first, size_t end) {
    Rows rows;
    rows.softmax = softmax;
    rows.logits.companions[0] = softmax->upstream.data;
    rows.logits.companions[1] = softmax->result.data;
    for (size_t row = first; row < end; row += rows.bundle.rows) {
        bundle_open(&rows.bundle, softmax->axis, row, end);
        window_reset(&rows.upstream);
        logits_open(&rows.logits, &rows.bundle, &softmax->x);
        sum_rows(&rows);
        write_rows(&rows);
    }
}

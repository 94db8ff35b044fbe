// A row's targets, weights and smoothing come down to a mass on each class. The loss is
// -sum(mass * ln p), and the gradient p * sum(mass) - mass. A class index puts a point mass on its
// class; probabilities and smoothing spread mass over all of them.
#include "kernels/cpu/loops/logits.h"
#include "kernels/math/scalar.h"

typedef struct {
    const ClassLoss *loss;
    bool has_probabilities;
    bool spreads;
    Bundle bundle;
    ClassRow known[VECTOR];
    Logits logits;
    Window weights;
    Window probabilities;
    Window spread;
    Window gradient;
    double totals[VECTOR]; // of the exponentials
    double masses[VECTOR];
    double shortfalls[VECTOR]; // sum(mass * (peak - score))
} Rows;

static double point_mass(const Rows *rows, size_t row) {
    return rows->known[row].weight * (1 - rows->loss->smoothing);
}

// The chunk's spread mass, padded with 0.
static const real *spread_of(Rows *rows, size_t first) {
    real *spread = rows->spread.values;
    if (rows->spread.first == first) return spread;
    rows->spread.first = first;
    const ClassLoss *loss = rows->loss;
    const real even = (real)(loss->smoothing / (double)loss->axis.length);
    const real kept = (real)(1 - loss->smoothing);
    const real *weights = window_repeat(&rows->weights, &rows->bundle, &loss->weights, first);
    const size_t count = whole_vectors(chunk_count(&rows->bundle, first));
    if (rows->has_probabilities) {
        const real *targets =
            window_read(&rows->probabilities, &rows->bundle, &loss->targets, first, 0);
        FOR_VECTORS(i, count) spread[i] = weights[i] * (kept * targets[i] + even);
    } else {
        FOR_VECTORS(i, count) spread[i] = weights[i] * even;
    }
    return spread;
}

static void add_shortfalls(double *restrict sums, const real *spread, const real *scores,
                           const real *peaks, size_t count) {
    FOR_CHUNK(start, lane, count) {
        const real shortfall = spread[start + lane] * (peaks[lane] - scores[start + lane]);
        // A masked class and the padding would give 0 * inf. NaN still reaches the totals.
        sums[lane] += (double)(spread[start + lane] == 0 ? 0 : shortfall);
    }
}

static void sum_rows(Rows *rows) {
    FOR_LANES(lane) rows->totals[lane] = rows->masses[lane] = rows->shortfalls[lane] = 0;
    FOR_CHUNKS(first, &rows->bundle) {
        const size_t count = chunk_count(&rows->bundle, first);
        logits_add_exponentials(&rows->logits, first, rows->totals);
        if (!rows->spreads) continue;
        const real *spread = spread_of(rows, first);
        add_chunk(rows->masses, spread, count);
        add_shortfalls(rows->shortfalls, spread, logits_scores(&rows->logits, first),
                       rows->logits.peaks, count);
    }
    join_sums(&rows->bundle, rows->totals);
    if (!rows->spreads) return;
    join_sums(&rows->bundle, rows->masses);
    join_sums(&rows->bundle, rows->shortfalls);
}

static void write_terms(const Rows *rows) {
    const Bundle *bundle = &rows->bundle;
    const Tensor *scores = &rows->loss->scores;
    double *terms = (double *)rows->loss->scratch + bundle->first_row;
    real logarithms[VECTOR];
    FOR_LANES(lane) logarithms[lane] = real_log((real)rows->totals[lane]);
    for (size_t row = 0; row < bundle->rows; row++) {
        double term = rows->shortfalls[row] + rows->masses[row] * (double)logarithms[row];
        if (!rows->has_probabilities) {
            const size_t index = bundle->starts[row] + rows->known[row].target * bundle->axis.inner;
            const double shortfall = (double)rows->logits.peaks[row] -
                                     load_double(scores->data, scores->datatype, index);
            const double mass = point_mass(rows, row);
            if (mass != 0) term += mass * (shortfall + (double)logarithms[row]);
        }
        terms[row] = rows->known[row].ignored ? 0 : term;
    }
}

// What each lane multiplies its exponentials and its spread mass by.
typedef struct {
    real exponential[VECTOR];
    real spread[VECTOR];
    real ignored[VECTOR];
} Factors;

static void find_factors(const Rows *rows, Factors *factors) {
    for (size_t row = 0; row < rows->bundle.rows; row++) {
        const ClassRow *known = &rows->known[row];
        const double mass = rows->masses[row] + point_mass(rows, row);
        set_lanes(factors->exponential, row, (real)(known->scale * mass / rows->totals[row]));
        set_lanes(factors->spread, row, (real)known->scale);
        set_lanes(factors->ignored, row, known->ignored);
    }
}

static void write_gradient_chunk(Rows *rows, const Factors *factors, size_t first,
                                 real *restrict gradient) {
    const size_t count = chunk_count(&rows->bundle, first);
    const real *exponentials = logits_exponentials(&rows->logits, first);
    const bool spreads = rows->spreads;
    const real *spread = spreads ? spread_of(rows, first) : exponentials;
    FOR_CHUNK(start, lane, count) {
        // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): a bundle has a row
        const real pushed = exponentials[start + lane] * factors->exponential[lane];
        const real pulled = spread[start + lane] * factors->spread[lane];
        gradient[start + lane] = factors->ignored[lane] != 0 ? 0 : pushed - (spreads ? pulled : 0);
    }
    for (size_t row = 0; row < rows->bundle.rows && !rows->has_probabilities; row++) {
        const size_t position = bundle_position(&rows->bundle, row, rows->known[row].target);
        if (position >= first && position - first < count)
            gradient[position - first] -= (real)(point_mass(rows, row) * rows->known[row].scale);
    }
}

static void write_gradient(Rows *rows) {
    const Tensor *gradient = &rows->loss->gradient;
    Factors factors;
    find_factors(rows, &factors);
    FOR_CHUNKS(first, &rows->bundle) {
        write_gradient_chunk(rows, &factors, first,
                             window_target(&rows->gradient, &rows->bundle, gradient, first));
        window_commit(&rows->gradient, &rows->bundle, gradient, first);
    }
}

void PASS_NAME(cpu_cross_entropy_rows)(const ClassLoss *loss, double divisor, size_t first,
                                       size_t end) {
    Rows rows;
    rows.loss = loss;
    rows.has_probabilities = datatype_is_float(loss->targets.datatype);
    rows.spreads = rows.has_probabilities || loss->smoothing > 0;
    rows.logits.companions[0] = rows.has_probabilities ? loss->targets.data : NULL;
    rows.logits.companions[1] = loss->gradient.data;
    window_reset(&rows.weights);
    for (size_t row = first; row < end; row += rows.bundle.rows) {
        bundle_open(&rows.bundle, loss->axis, row, end);
        for (size_t i = 0; i < rows.bundle.rows; i++)
            rows.known[i] = class_row(loss, row + i, divisor);
        window_reset(&rows.probabilities);
        if (row == first || rows.has_probabilities) window_reset(&rows.spread);
        logits_open(&rows.logits, &rows.bundle, &loss->scores);
        sum_rows(&rows);
        write_terms(&rows);
        if (loss->gradient.data) write_gradient(&rows);
    }
}

#include "tests/unit/row_scores.h"

enum { LONGEST_POWER = 18 };

static void normalize_row(const Scores *scores, size_t row) {
    double peak = -INFINITY;
    FOR_ROW(i, scores->axis, row) peak = scores->values[i] > peak ? scores->values[i] : peak;
    long double total = 0;
    FOR_ROW(i, scores->axis, row) total += scores->probabilities[i] = exp(scores->values[i] - peak);
    const double logarithm = (double)logl(total);
    FOR_ROW(i, scores->axis, row) {
        scores->logarithms[i] = scores->values[i] - peak - logarithm;
        scores->probabilities[i] /= (double)total;
    }
}

// Each row has an offset that would overflow exp(), and a peak that holds much of its mass.
Scores make_scores(Layout layout) {
    const Axis axis = layout.axis;
    Scores scores = {axis, axis.outer * axis.length * axis.inner, axis.outer * axis.inner};
    scores.values = random_values(scores.count, -6, 6);
    for (size_t row = 0; row < scores.rows; row++) {
        const double offset = random_between(-120, 120);
        const size_t masked_below = layout.masked ? random_bits() % axis.length * axis.inner : 0;
        const size_t start = index_of(axis, row, 0);
        FOR_ROW(i, axis, row) scores.values[i] += i - start < masked_below ? -INFINITY : offset;
        const size_t peak = row % 2 ? axis.length - 1 : random_bits() % axis.length;
        scores.values[index_of(axis, row, peak)] = offset + 4 + log((double)axis.length);
    }
    scores.tensor =
        upload(layout.datatype, (Shape){3, {axis.outer, axis.length, axis.inner}}, scores.values);
    scores.logarithms = host_array(scores.count, sizeof(double));
    scores.probabilities = host_array(scores.count, sizeof(double));
    for (size_t row = 0; row < scores.rows; row++) normalize_row(&scores, row);
    return scores;
}

// Every length meets every type. Alignment and masks fall as they may.
static void check_types(LayoutCheck *check, Axis axis) {
    const size_t only = random_bits() % FLOAT_TYPE_COUNT;
    // Beyond one chunk the CPU has one method, and these take it seconds.
    const bool few =
        small_run() || (device.instructions && axis.outer * axis.length * axis.inner > 10000);
    for (size_t i = 0; i < FLOAT_TYPE_COUNT; i++) {
        device.misalignment = one_in(4) ? 1 + random_bits() % 3 : 0;
        if (!few || i == only) check((Layout){float_types[i], axis, one_in(3)});
    }
}

void check_each_length(LayoutCheck *check) {
    for (size_t power = 0; power <= LONGEST_POWER; power += small_run() ? 2 : 1) {
        const size_t length = (size_t)1 << power;
        const size_t long_rows = length <= 32768 ? 3 : 1;
        const size_t rows = length <= 256 ? 19 : long_rows;
        check_types(check, (Axis){rows, length, 1});
        check_types(check, (Axis){rows, length + 1, 1});
        if (small_run() || length < 4) continue;
        check_types(check, (Axis){rows, length - 1, 1});
        check_types(check, (Axis){max_size(rows, 2), length / 4 * 3, 1});
    }
}

void check_many_and_strided_rows(LayoutCheck *check) {
    static const Axis few[] = {{1, 7, 16},   {3, 5, 7},  {2, 300, 33},
                               {1, 4099, 2}, {40, 1, 3}, {700, 10, 1}};
    static const Axis many[] = {{70001, 3, 1}, {2100, 128, 1}, {300, 1000, 1},
                                {2, 21, 9000}, {1, 70000, 3},  {5, 50257, 1}};
    for (size_t i = 0; i < COUNT_OF(few); i++) check_types(check, few[i]);
    for (size_t i = 0; !small_run() && i < COUNT_OF(many); i++) check_types(check, many[i]);
}

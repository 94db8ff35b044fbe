// A task takes some queries of one matrix side by side, so softmax needs no sum across a vector,
// and keys and values are read where they lie. It goes through the keys a round at a time, and
// rescales what it has summed whenever a larger score comes.
#include "kernels/cpu/attention.h"

#include "kernels/cpu/loops/panel.h"
#include "kernels/cpu/vectors.h"

#include <string.h>

enum { QUERIES = PANEL_CHANNELS, KEYS = 11 * TILE_ROWS };

typedef struct {
    const Attention *attention;
    StackIndex index;
    size_t first_query;
    size_t count;
    size_t columns; // that, in whole vectors
    Sums peak, total, factor;
    // Each has a column for each query.
    Sums queries[WIDEST_HEAD];
    Sums scores[KEYS];
    Sums results[WIDEST_HEAD];
} Share;

static real *row_at(const Share *share, const Stack *stack, size_t row) {
    return (real *)stack->data + stack_row(stack, share->index, row);
}

static void begin(Share *share) {
    const Attention *attention = share->attention;
    memset(share->queries, 0, attention->width * sizeof(Sums));
    memset(share->results, 0, attention->value_width * sizeof(Sums));
    for (size_t i = 0; i < share->count; i++) {
        const real *query = row_at(share, &attention->query, share->first_query + i);
        for (size_t k = 0; k < attention->width; k++)
            share->queries[k].at[i] = query[k] * (real)attention->scale;
    }
    for (size_t i = 0; i < QUERIES; i++) {
        share->peak.at[i] = -(real)INFINITY;
        share->total.at[i] = 0;
    }
}

static void multiply_keys(Share *share, size_t first, size_t count) {
    PanelRows rows;
    rows.count = 0;
    rows.step = 1;
    memset(share->scores, 0, count * sizeof(Sums));
    for (size_t k = 0; k < count; k++)
        add_row(&rows, row_at(share, &share->attention->key, first + k), &share->scores[k]);
    panel_multiply(&rows,
                   (Panel){share->queries->at, share->attention->width, share->columns, QUERIES});
}

static void hide(Share *share, size_t first, size_t count) {
    const Stack *stack = &share->attention->visible;
    for (size_t i = 0; i < share->count; i++) {
        const uint8_t *visible = (const uint8_t *)stack->data + first +
                                 stack_row(stack, share->index, share->first_query + i);
        const uint8_t *hidden = memchr(visible, 0, count);
        for (size_t k = hidden ? (size_t)(hidden - visible) : count; k < count; k++)
            if (!visible[k]) share->scores[k].at[i] = (real)share->attention->fill;
    }
}

static void add_bias(Share *share, size_t first, size_t count) {
    const Stack *stack = &share->attention->bias;
    const real *bias = row_at(share, stack, share->first_query) + first;
    for (size_t k = 0; k < count; k++) {
        real *scores = share->scores[k].at;
        const real shared = bias[k];
        if (stack->row_stride == 0) {
            FOR_VECTORS(i, share->columns) scores[i] += shared;
            continue;
        }
        for (size_t i = 0; i < share->count; i++) scores[i] += bias[i * stack->row_stride + k];
    }
}

static void weigh(Share *share, size_t count) {
    const size_t columns = share->columns;
    real *peak = share->peak.at;
    real *total = share->total.at;
    real *factor = share->factor.at;
    Sums shift = share->peak;
    for (size_t k = 0; k < count; k++) {
        const real *scores = share->scores[k].at;
        FOR_VECTORS(i, columns) shift.at[i] = at_least(shift.at[i], scores[i]);
    }
    FOR_VECTORS(i, columns) {
        const real highest = shift.at[i];
        shift.at[i] = highest == -(real)INFINITY ? 0 : highest;
        factor[i] = real_decay(peak[i] - shift.at[i]);
        total[i] *= factor[i];
        peak[i] = highest;
    }
    for (size_t k = 0; k < count; k++) {
        real *scores = share->scores[k].at;
        FOR_VECTORS(i, columns) {
            scores[i] = real_decay(scores[i] - shift.at[i]);
            total[i] += scores[i];
        }
    }
}

static void add_values(Share *share, size_t first, size_t count) {
    const Attention *attention = share->attention;
    const real *values = row_at(share, &attention->value, first);
    PanelRows rows;
    rows.count = 0;
    rows.step = attention->value.row_stride;
    for (size_t column = 0; column < attention->value_width; column++) {
        real *results = share->results[column].at;
        FOR_VECTORS(i, share->columns) results[i] *= share->factor.at[i];
        add_row(&rows, values + column, &share->results[column]);
        if (rows.count < PANEL_ROWS && column + 1 < attention->value_width) continue;
        panel_multiply(&rows, (Panel){share->scores->at, count, share->columns, QUERIES});
        rows.count = 0;
    }
}

static void store(const Share *share) {
    const Attention *attention = share->attention;
    for (size_t i = 0; i < share->count; i++) {
        real *result = row_at(share, &attention->result, share->first_query + i);
        const bool is_zero = attention_gives_zeros(attention->zeroing, (float)share->total.at[i]);
        const real factor = 1 / share->total.at[i];
        for (size_t k = 0; k < attention->value_width; k++)
            result[k] = is_zero ? 0 : share->results[k].at[i] * factor;
    }
}

static void attend(void *context, size_t task) {
    const Attention *attention = context;
    const size_t parts = divide_up(attention->queries, QUERIES);
    Share share;
    share.attention = attention;
    share.index = stack_index(attention, (unsigned)(task / parts));
    share.first_query = task % parts * QUERIES;
    share.count = min_size(QUERIES, attention->queries - share.first_query);
    share.columns = round_up(share.count, VECTOR);
    begin(&share);
    for (size_t first = 0; first < attention->keys; first += KEYS) {
        const size_t count = min_size(KEYS, attention->keys - first);
        multiply_keys(&share, first, count);
        if (attention->visible.data) hide(&share, first, count);
        if (attention->bias.data) add_bias(&share, first, count);
        weigh(&share, count);
        add_values(&share, first, count);
    }
    store(&share);
}

void PASS_NAME(cpu_attend)(Lane *lane, const Attention *attention) {
    cpu_run_stoppably(lane, attend, (void *)attention,
                      attention_matrices(attention) * divide_up(attention->queries, QUERIES));
}

// A task takes some queries of one matrix side by side, so softmax needs no sum across a vector,
// and keys and values are read where they lie. It goes through the keys a round at a time, and
// rescales what it has summed whenever a larger score comes. For the gradients a task takes a
// whole matrix, since each key's is a sum over all queries.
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

static real *softmax_of(const Share *share, size_t i) {
    return (real *)share->attention->softmaxes +
           query_number(share->attention, share->index, share->first_query + i) * SOFTMAX_SIZE;
}

static void load_columns(const Share *share, Sums *to, const Stack *stack, size_t width,
                         real factor) {
    memset(to, 0, width * sizeof(Sums));
    for (size_t i = 0; i < share->count; i++) {
        const real *row = row_at(share, stack, share->first_query + i);
        for (size_t k = 0; k < width; k++) to[k].at[i] = row[k] * factor;
    }
}

static void begin(Share *share, const Attention *attention, size_t matrix, size_t first_query) {
    share->attention = attention;
    share->index = stack_index(attention, (unsigned)matrix);
    share->first_query = first_query;
    share->count = min_size(QUERIES, attention->queries - first_query);
    share->columns = round_up(share->count, VECTOR);
    load_columns(share, share->queries, &attention->query, attention->width,
                 (real)attention->scale);
    memset(share->results, 0, max_size(attention->width, attention->value_width) * sizeof(Sums));
    for (size_t i = 0; i < QUERIES; i++) {
        share->peak.at[i] = -(real)INFINITY;
        share->total.at[i] = 0;
    }
}

// One round's keys or values.
typedef struct {
    real *first;
    size_t count;
    size_t width;
    size_t pitch;
} Rows;

static Rows rows_of(const Share *share, Stack stack, size_t width, size_t first, size_t count) {
    return (Rows){row_at(share, &stack, first), count, width, stack.row_stride};
}

// products = given * columns
static void multiply_rows(const Share *share, Sums *products, Rows given, const Sums *columns) {
    PanelRows rows;
    rows.count = 0;
    rows.step = 1;
    memset(products, 0, given.count * sizeof(Sums));
    for (size_t k = 0; k < given.count; k++)
        add_row(&rows, given.first + k * given.pitch, &products[k]);
    panel_multiply(&rows, (Panel){columns->at, given.width, share->columns, QUERIES});
}

// results += given' * weights
static void add_weighted(Share *share, Rows given, const Sums *weights) {
    PanelRows rows;
    rows.count = 0;
    rows.step = given.pitch;
    for (size_t column = 0; column < given.width; column++) {
        add_row(&rows, given.first + column, &share->results[column]);
        if (rows.count < PANEL_ROWS && column + 1 < given.width) continue;
        panel_multiply(&rows, (Panel){weights->at, given.count, share->columns, QUERIES});
        rows.count = 0;
    }
}

static void hide(const Share *share, Sums *scores, size_t first, size_t count, real fill) {
    const Stack *stack = &share->attention->visible;
    for (size_t i = 0; stack->data && i < share->count; i++) {
        const uint8_t *visible = (const uint8_t *)stack->data + first +
                                 stack_row(stack, share->index, share->first_query + i);
        const uint8_t *hidden = memchr(visible, 0, count);
        for (size_t k = hidden ? (size_t)(hidden - visible) : count; k < count; k++)
            if (!visible[k]) scores[k].at[i] = fill;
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

static void score(Share *share, size_t first, size_t count) {
    const Attention *attention = share->attention;
    multiply_rows(share, share->scores,
                  rows_of(share, attention->key, attention->width, first, count), share->queries);
    hide(share, share->scores, first, count, (real)attention->fill);
    if (attention->bias.data) add_bias(share, first, count);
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
    for (size_t column = 0; column < attention->value_width; column++) {
        real *results = share->results[column].at;
        FOR_VECTORS(i, share->columns) results[i] *= share->factor.at[i];
    }
    add_weighted(share, rows_of(share, attention->value, attention->value_width, first, count),
                 share->scores);
}

static void store(const Share *share) {
    const Attention *attention = share->attention;
    for (size_t i = 0; i < share->count; i++) {
        real *result = row_at(share, &attention->result, share->first_query + i);
        const bool is_zero = attention_gives_zeros(attention->zeroing, (float)share->total.at[i]);
        const real factor = 1 / share->total.at[i];
        for (size_t k = 0; k < attention->value_width; k++)
            result[k] = is_zero ? 0 : share->results[k].at[i] * factor;
        if (!attention->softmaxes) continue;
        const real peak = share->peak.at[i];
        softmax_of(share, i)[SOFTMAX_SHIFT] = peak == -(real)INFINITY ? 0 : peak;
        softmax_of(share, i)[SOFTMAX_FACTOR] = is_zero ? 0 : factor;
    }
}

static void attend(void *context, size_t task) {
    const Attention *attention = context;
    const size_t parts = divide_up(attention->queries, QUERIES);
    Share share;
    begin(&share, attention, task / parts, task % parts * QUERIES);
    for (size_t first = 0; first < attention->keys; first += KEYS) {
        const size_t count = min_size(KEYS, attention->keys - first);
        score(&share, first, count);
        weigh(&share, count);
        add_values(&share, first, count);
    }
    store(&share);
}

typedef struct {
    Share share; // whose results are the queries' gradients
    Sums shift, factor;
    Sums mean; // of the gradients by a query's weights, under those weights
    Sums upstream[WIDEST_HEAD];
    Sums slopes[KEYS];
} Pullback;

static Stack upstream_of(const Attention *attention) {
    return stack_like(attention->result, attention->gradients.result);
}

static void recall_softmaxes(Pullback *pullback) {
    const Share *share = &pullback->share;
    const Attention *attention = share->attention;
    const Stack upstream = upstream_of(attention);
    load_columns(share, pullback->upstream, &upstream, attention->value_width, 1);
    pullback->shift = pullback->factor = pullback->mean = (Sums){0};
    for (size_t i = 0; i < share->count; i++) {
        const real *result = row_at(share, &attention->result, share->first_query + i);
        pullback->shift.at[i] = softmax_of(share, i)[SOFTMAX_SHIFT];
        pullback->factor.at[i] = softmax_of(share, i)[SOFTMAX_FACTOR];
        for (size_t k = 0; k < attention->value_width; k++)
            pullback->mean.at[i] += result[k] * pullback->upstream[k].at[i];
    }
}

// gradients += weights * the share's rows of the stack. The first share starts them.
static void add_over_queries(const Share *share, Rows gradients, const Sums *weights,
                             const Stack *stack) {
    Sums sums[KEYS];
    PanelRows rows;
    rows.count = 0;
    rows.step = 1;
    for (size_t k = 0; k < gradients.count; k++) add_row(&rows, weights[k].at, &sums[k]);
    for (size_t column = 0; column < gradients.width; column += PANEL_CHANNELS) {
        const size_t width = min_size(PANEL_CHANNELS, gradients.width - column);
        real *first = gradients.first + column;
        memset(sums, 0, gradients.count * sizeof *sums);
        for (size_t k = 0; share->first_query > 0 && k < gradients.count; k++)
            memcpy(sums[k].at, first + k * gradients.pitch, width * sizeof(real));
        panel_multiply(&rows, (Panel){row_at(share, stack, share->first_query) + column,
                                      share->count, width, stack->row_stride});
        for (size_t k = 0; k < gradients.count; k++)
            memcpy(first + k * gradients.pitch, sums[k].at, width * sizeof(real));
    }
}

static void pull_back_round(Pullback *pullback, size_t first, size_t count) {
    Share *share = &pullback->share;
    const Attention *attention = share->attention;
    const size_t width = attention->width;
    const size_t value_width = attention->value_width;
    const real scale = (real)attention->scale;
    score(share, first, count);
    multiply_rows(share, pullback->slopes,
                  rows_of(share, attention->value, value_width, first, count), pullback->upstream);
    for (size_t k = 0; k < count; k++) {
        real *weights = share->scores[k].at;
        real *slopes = pullback->slopes[k].at;
        FOR_VECTORS(i, share->columns) {
            weights[i] = real_decay(weights[i] - pullback->shift.at[i]) * pullback->factor.at[i];
            slopes[i] = weights[i] * (slopes[i] - pullback->mean.at[i]) * scale;
        }
    }
    hide(share, pullback->slopes, first, count, 0);
    const Stack upstream = upstream_of(attention);
    const Stack by_value = stack_like(attention->value, attention->gradients.value);
    const Stack by_key = stack_like(attention->key, attention->gradients.key);
    add_over_queries(share, rows_of(share, by_value, value_width, first, count), share->scores,
                     &upstream);
    add_over_queries(share, rows_of(share, by_key, width, first, count), pullback->slopes,
                     &attention->query);
    add_weighted(share, rows_of(share, attention->key, width, first, count), pullback->slopes);
}

static void pull_back(void *context, size_t matrix) {
    const Attention *attention = context;
    const Stack by_query = stack_like(attention->query, attention->gradients.query);
    Pullback pullback;
    Share *share = &pullback.share;
    for (size_t query = 0; query < attention->queries; query += QUERIES) {
        begin(share, attention, matrix, query);
        recall_softmaxes(&pullback);
        for (size_t first = 0; first < attention->keys; first += KEYS)
            pull_back_round(&pullback, first, min_size(KEYS, attention->keys - first));
        for (size_t i = 0; i < share->count; i++) {
            real *gradient = row_at(share, &by_query, query + i);
            for (size_t k = 0; k < attention->width; k++) gradient[k] = share->results[k].at[i];
        }
    }
}

void PASS_NAME(cpu_attend)(Lane *lane, const Attention *attention) {
    const size_t matrices = attention_matrices(attention);
    if (attention->backward)
        cpu_run_tasks(lane, pull_back, (void *)attention, matrices);
    else
        cpu_run_tasks(lane, attend, (void *)attention,
                      matrices * divide_up(attention->queries, QUERIES));
}

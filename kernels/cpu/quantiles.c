// Quantiles by a radix sort of the numbers as doubles, which skips the bits that the type leaves 0.
#include "kernels/cpu/rows.h"
#include "kernels/math/bin_search.h"
#include "kernels/math/quantile.h"

#include <string.h>

enum { DIGIT_BITS = 12, DIGITS = 1 << DIGIT_BITS, MAX_SORT_TASKS = 32 };

#define SIGN_BIT ((uint64_t)1 << 63)
#define NAN_KEY UINT64_MAX

typedef struct {
    const Tensor *x;
    Split split;
    uint64_t *keys;
    uint64_t *spare;
    size_t (*places)[DIGITS]; // for each task: its count of each digit, then where those go
    int shift;
} Sort;

static Split split_sort(size_t count) {
    return split_work(count, TASK_ELEMENTS, MAX_SORT_TASKS);
}

size_t cpu_quantiles_scratch(size_t count, Datatype datatype) {
    (void)datatype;
    return 2 * count * sizeof(uint64_t) + split_sort(count).tasks * DIGITS * sizeof(size_t);
}

// Keys are in the numbers' order, and have the same trailing zeros.
static uint64_t key_of(double number) {
    uint64_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    if (isnan(number)) return NAN_KEY;
    return bits & SIGN_BIT ? SIGN_BIT - (bits ^ SIGN_BIT) : SIGN_BIT + bits;
}

static double number_of(uint64_t key) {
    const uint64_t bits = key < SIGN_BIT ? (SIGN_BIT - key) | SIGN_BIT : key - SIGN_BIT;
    double number = 0;
    memcpy(&number, &bits, sizeof number);
    return number;
}

// The sign, the exponent and the type's own fraction, in whole digits.
static int sorted_bits(Datatype datatype) {
    if (datatype_is_half(datatype) || datatype_size(datatype) == 1) return 2 * DIGIT_BITS;
    return datatype == DATATYPE_FP32 || datatype_size(datatype) == 2 ? 3 * DIGIT_BITS : 64;
}

static void make_keys(void *context, size_t task) {
    const Sort *sort = context;
    const size_t end = task_end(&sort->split, task);
    for (size_t i = task_start(&sort->split, task); i < end; i++)
        sort->keys[i] = key_of(load_exact(sort->x->data, sort->x->datatype, i).nearest);
}

static void count_digits(void *context, size_t task) {
    const Sort sort = *(Sort *)context;
    memset(sort.places[task], 0, sizeof *sort.places);
    for (size_t i = task_start(&sort.split, task); i < task_end(&sort.split, task); i++)
        sort.places[task][(sort.keys[i] >> sort.shift) % DIGITS]++;
}

static void assign_places(const Sort *sort) {
    size_t next = 0;
    for (size_t digit = 0; digit < DIGITS; digit++) {
        for (size_t task = 0; task < sort->split.tasks; task++) {
            const size_t count = sort->places[task][digit];
            sort->places[task][digit] = next;
            next += count;
        }
    }
}

static void move_keys(void *context, size_t task) {
    const Sort sort = *(Sort *)context;
    for (size_t i = task_start(&sort.split, task); i < task_end(&sort.split, task); i++)
        sort.spare[sort.places[task][(sort.keys[i] >> sort.shift) % DIGITS]++] = sort.keys[i];
}

static const uint64_t *sorted_keys(Lane *lane, const Tensor *x, uint64_t *scratch) {
    const size_t count = tensor_count(x);
    Sort sort = {x, split_sort(count), scratch, scratch + count, (void *)(scratch + 2 * count)};
    cpu_run(lane, make_keys, &sort, &sort.split);
    for (sort.shift = 64 - sorted_bits(x->datatype); sort.shift < 64; sort.shift += DIGIT_BITS) {
        cpu_run(lane, count_digits, &sort, &sort.split);
        assign_places(&sort);
        cpu_run(lane, move_keys, &sort, &sort.split);
        uint64_t *moved = sort.spare;
        sort.spare = sort.keys;
        sort.keys = moved;
    }
    return sort.keys;
}

void cpu_quantiles(Lane *lane, const Quantiles *quantiles) {
    size_t numbers = tensor_count(&quantiles->x);
    const uint64_t *keys =
        numbers > 0 ? sorted_keys(lane, &quantiles->x, quantiles->scratch) : NULL;
    while (numbers > 0 && keys[numbers - 1] == NAN_KEY) numbers--;
    const size_t count = tensor_count(&quantiles->result);
    for (size_t i = 0; i < count; i++) {
        double quantile = NAN;
        if (numbers > 0) {
            const QuantileRank rank = quantile_rank(i, count, numbers);
            quantile = quantile_between(number_of(keys[rank.below]), number_of(keys[rank.above]),
                                        rank.fraction);
        }
        store_double(quantiles->result.data, quantiles->result.datatype, i, quantile);
    }
}

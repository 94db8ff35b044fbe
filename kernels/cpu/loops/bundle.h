// A bundle is the rows that pass through the vector loops together: either one contiguous row,
// spread over the lanes, or a row to each lane. The loops keep their running values lane by lane
// and do not know which; only reading, writing and joining the lanes differ.
#pragma once

#include "kernels/cpu/loops/block.h"
#include "kernels/cpu/rows.h"

enum { CHUNK = 16384 / sizeof(real) };

typedef struct {
    Axis axis;
    bool side_by_side;
    size_t first_row;
    size_t rows;
    size_t size; // in the loops' order, where element i is in lane i % VECTOR
    size_t starts[VECTOR];
} Bundle;

// A tensor's part of a bundle, a chunk at a time. A bundle of one chunk is fetched only once.
typedef struct {
    size_t first; // of the chunk in `view`
    const real *view;
    _Alignas(64) real values[CHUNK];
} Window;

#define FOR_CHUNKS(first, bundle) for (size_t first = 0; first < (bundle)->size; first += CHUNK)

#define FOR_LANES(lane) _Pragma("omp simd") for (size_t lane = 0; lane < VECTOR; lane++)

// The elements of a chunk of `count`, padding included, are those at start + lane.
#define FOR_CHUNK(start, lane, count)                                                              \
    for (size_t start = 0; start < (count); start += VECTOR)                                       \
        FOR_LANES(lane)

static inline size_t chunk_count(const Bundle *bundle, size_t first) {
    return min_size(CHUNK, bundle->size - first);
}

// Which of the bundle's rows a lane works for. Spare lanes repeat the last.
static inline size_t row_of_lane(const Bundle *bundle, size_t lane) {
    return min_size(lane, bundle->rows - 1);
}

// Where element `index` of one of the bundle's rows comes in the loops' order.
static inline size_t bundle_position(const Bundle *bundle, size_t row, size_t index) {
    return bundle->side_by_side ? index * VECTOR + row : index;
}

// Gives a value to a row's lanes. Call it for each row in turn.
static inline void set_lanes(real *lanes, size_t row, real value) {
    if (row == 0)
        FOR_LANES(lane) lanes[lane] = value;
    else
        lanes[row] = value;
}

static inline void window_reset(Window *window) {
    window->first = SIZE_MAX;
}

#define bundle_open PASS_NAME(bundle_open)
#define window_read PASS_NAME(window_read)
#define window_repeat PASS_NAME(window_repeat)
#define window_target PASS_NAME(window_target)
#define window_commit PASS_NAME(window_commit)

// The bundle that starts at `row` and stops before `end` at the latest.
void bundle_open(Bundle *bundle, Axis axis, size_t row, size_t end);

// The chunk at `first`, with `padding` up to a whole vector.
const real *window_read(Window *window, const Bundle *bundle, const Tensor *tensor, size_t first,
                        real padding);
// The same for a vector that all rows share, padded with 0. An absent one reads as 1.
const real *window_repeat(Window *window, const Bundle *bundle, const Tensor *vector, size_t first);

// Where a loop should write that chunk. Follow it with window_commit().
real *window_target(Window *window, const Bundle *bundle, const Tensor *tensor, size_t first);
void window_commit(const Window *window, const Bundle *bundle, const Tensor *tensor, size_t first);

// Gives each lane its row's whole sum.
static inline void join_sums(const Bundle *bundle, double *sums) {
    if (bundle->side_by_side) return;
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t lane = 0; lane < VECTOR; lane++) sum += sums[lane];
    FOR_LANES(lane) sums[lane] = sum;
}

static inline void add_chunk(double *restrict sums, const real *values, size_t count) {
    FOR_CHUNK(start, lane, count) sums[lane] += (double)values[start + lane];
}

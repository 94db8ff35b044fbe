#include "kernels/cpu/loops/bundle.h"

#include "kernels/math/scalar.h"

#include <string.h>

void bundle_open(Bundle *bundle, Axis axis, size_t row, size_t end) {
    const bool side_by_side = rows_run_side_by_side(axis);
    bundle->axis = axis;
    bundle->side_by_side = side_by_side;
    bundle->first_row = row;
    bundle->rows = side_by_side ? min_size(VECTOR, end - row) : 1;
    bundle->size = side_by_side ? axis.length * VECTOR : axis.length;
    bundle->starts[0] = row_start(axis, row);
    if (!side_by_side) return;
    size_t inner = row % axis.inner;
    for (size_t lane = 1; lane < VECTOR; lane++) {
        const bool wraps = ++inner == axis.inner;
        const size_t step = wraps ? (axis.length - 1) * axis.inner + 1 : 1;
        bundle->starts[lane] = bundle->starts[lane - 1] + (lane < bundle->rows ? step : 0);
        if (wraps) inner = 0;
    }
}

// Moves a chunk of rows that lie side by side between their tensor and `packed`, unconverted.
// Inlined with a constant size and direction, each memcpy is one move.
FORMULA void move_as(const Bundle *bundle, char *data, char *packed, size_t first, size_t size,
                     bool gathers) {
    const size_t *starts = bundle->starts;
    const bool adjacent = bundle->rows == VECTOR && starts[VECTOR - 1] - starts[0] == VECTOR - 1;
    const size_t stride = bundle->axis.inner * size;
    const char *end = packed + chunk_count(bundle, first) * size;
    for (char *step = data + first / VECTOR * stride; packed < end;
         packed += VECTOR * size, step += stride) {
        if (adjacent) {
            char *run = step + starts[0] * size;
            memcpy(gathers ? packed : run, gathers ? run : packed, VECTOR * size);
            continue;
        }
        // Spare lanes repeat the last row, both ways.
#pragma GCC unroll 16
        for (size_t lane = 0; lane < VECTOR; lane++) {
            char *own = packed + (gathers ? lane : row_of_lane(bundle, lane)) * size;
            char *element = step + starts[lane] * size;
            memcpy(gathers ? own : element, gathers ? element : own, size);
        }
    }
}

static void gather(const Bundle *bundle, const Tensor *tensor, size_t first, real *values) {
    if (tensor->datatype == REAL_DATATYPE) {
        move_as(bundle, tensor->data, (char *)values, first, sizeof(real), true);
        return;
    }
    uint16_t halves[CHUNK];
    move_as(bundle, tensor->data, (char *)halves, first, sizeof *halves, true);
    block_read(values, halves, tensor->datatype, 0, chunk_count(bundle, first));
}

static void scatter(const Bundle *bundle, const Tensor *tensor, size_t first, const real *values) {
    if (tensor->datatype == REAL_DATATYPE) {
        move_as(bundle, tensor->data, (char *)values, first, sizeof(real), false);
        return;
    }
    uint16_t halves[CHUNK];
    block_write(values, halves, tensor->datatype, 0, chunk_count(bundle, first));
    move_as(bundle, tensor->data, (char *)halves, first, sizeof *halves, false);
}

static const real *read_run(Window *window, const Tensor *tensor, size_t start, size_t count,
                            real padding) {
    if (usable_in_place(tensor->datatype, count)) return (const real *)tensor->data + start;
    FOR_LANES(lane) window->values[whole_vectors(count) - VECTOR + lane] = padding;
    block_read(window->values, tensor->data, tensor->datatype, start, count);
    return window->values;
}

const real *window_read(Window *window, const Bundle *bundle, const Tensor *tensor, size_t first,
                        real padding) {
    if (window->first == first) return window->view;
    window->first = first;
    window->view = window->values;
    if (bundle->side_by_side)
        gather(bundle, tensor, first, window->values);
    else
        window->view = read_run(window, tensor, bundle->starts[0] + first,
                                chunk_count(bundle, first), padding);
    return window->view;
}

const real *window_repeat(Window *window, const Bundle *bundle, const Tensor *vector,
                          size_t first) {
    if (window->first == first) return window->view;
    window->first = first;
    window->view = window->values;
    const size_t count = chunk_count(bundle, first);
    if (!tensor_is_present(vector)) {
        FOR_CHUNK(start, lane, count)
            window->values[start + lane] = (int)(start + lane) < (int)count ? 1 : 0;
    } else if (bundle->side_by_side) {
        for (size_t start = 0; start < count; start += VECTOR) {
            const real value =
                (real)load_double(vector->data, vector->datatype, (first + start) / VECTOR);
            FOR_LANES(lane) window->values[start + lane] = value;
        }
    } else {
        window->view = read_run(window, vector, first, count, 0);
    }
    return window->view;
}

static bool is_written_in_place(const Bundle *bundle, const Tensor *tensor, size_t first) {
    return !bundle->side_by_side && usable_in_place(tensor->datatype, chunk_count(bundle, first));
}

real *window_target(Window *window, const Bundle *bundle, const Tensor *tensor, size_t first) {
    if (!is_written_in_place(bundle, tensor, first)) return window->values;
    return (real *)tensor->data + bundle->starts[0] + first;
}

void window_commit(const Window *window, const Bundle *bundle, const Tensor *tensor, size_t first) {
    if (bundle->side_by_side)
        scatter(bundle, tensor, first, window->values);
    else if (!is_written_in_place(bundle, tensor, first))
        block_write(window->values, tensor->data, tensor->datatype, bundle->starts[0] + first,
                    chunk_count(bundle, first));
}

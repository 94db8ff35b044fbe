// What each kind of task in tasks.h does.
#pragma once

#include "kernels/fault.h"
#include "kernels/math/exact.h"
#include "kernels/tasks.h"

#include <math.h>
#include <string.h>

SCALAR void move_element(const Tensor *to, size_t to_index, const Tensor *from, size_t from_index) {
    copy_element(to->data, to_index, from->data, from_index, from->datatype);
}

// An inexact value goes to the neighbour with an odd last bit, from which a second rounding to a
// narrower type is still right.
SCALAR float odd_float(Exact value) {
    const float nearest = (float)value.nearest;
    const double error = (value.nearest - (double)nearest) + value.rest;
    uint32_t bits = 0;
    memcpy(&bits, &nearest, sizeof bits);
    if (bits % 2 == 1 || !(fabs(error) > 0)) return nearest;
    return nextafterf(nearest, error > 0 ? INFINITY : -INFINITY);
}

SCALAR void convert_to_float(const Tensor *x, const Tensor *result, size_t i) {
    const Exact value = load_exact(x->data, x->datatype, i);
    if (datatype_is_half(result->datatype)) {
        store_float(result->data, result->datatype, i, odd_float(value));
    } else if (result->datatype == DATATYPE_FP64 || value.rest == 0) {
        store_double(result->data, result->datatype, i, value.nearest);
    } else {
        const int64_t whole = load_integer(x->data, x->datatype, i);
        ((float *)result->data)[i] =
            x->datatype == DATATYPE_UINT64 ? (float)(uint64_t)whole : (float)whole;
    }
}

// Rounds towards zero. False if it does not fit.
SCALAR bool truncate_float(const Tensor *x, const Tensor *result, size_t i) {
    const double whole = trunc(load_double(x->data, x->datatype, i));
    const double half = (double)((uint64_t)1 << (8 * datatype_size(result->datatype) - 1));
    const double lowest = datatype_is_signed_integer(result->datatype) ? -half : 0;
    const bool fits = whole >= lowest && whole < lowest + 2 * half;
    const double kept = fits ? whole : 0;
    store_integer(result->data, result->datatype, i,
                  kept < 0 ? (uint64_t)(int64_t)kept : (uint64_t)kept);
    return fits;
}

// False if it does not fit.
SCALAR bool convert_integer(const Tensor *x, const Tensor *result, size_t i) {
    const int64_t given = load_integer(x->data, x->datatype, i);
    const bool is_negative = given < 0 && x->datatype != DATATYPE_UINT64;
    const bool has_sign = datatype_is_signed_integer(result->datatype);
    const uint64_t largest = UINT64_MAX >> (64 - 8 * datatype_size(result->datatype) + has_sign);
    store_integer(result->data, result->datatype, i, (uint64_t)given);
    return is_negative ? has_sign && ~(uint64_t)given <= largest : (uint64_t)given <= largest;
}

SCALAR bool convert_element(const Tensor *x, const Tensor *result, size_t i) {
    if (datatype_is_float(result->datatype))
        convert_to_float(x, result, i);
    else if (result->datatype == DATATYPE_BOOL)
        ((uint8_t *)result->data)[i] = load_exact(x->data, x->datatype, i).nearest != 0;
    else if (datatype_is_float(x->datatype))
        return truncate_float(x, result, i);
    else
        return convert_integer(x, result, i);
    return true;
}

// Where the line of `indexed` starts that element `i` of `gathered` comes from. A gather's indices
// may cover less than the whole of the other dimensions.
SCALAR size_t line_start(const Tasks *tasks, const Shape *indexed, const Shape *gathered,
                         size_t i) {
    const Axis axis = tasks->axis;
    if (tasks->selects)
        return i / (tasks->index_axis.length * axis.inner) * axis.length * axis.inner +
               i % axis.inner;
    size_t start = 0;
    size_t stride = 1;
    for (int d = indexed->rank - 1; d >= 0; d--) {
        if (d != tasks->dimension) start += i % gathered->dims[d] * stride;
        i /= gathered->dims[d];
        stride *= indexed->dims[d];
    }
    return start;
}

SCALAR uint64_t index_at(const Tasks *tasks, size_t position) {
    const int64_t index = load_integer(tasks->other.data, tasks->other.datatype, position);
    return (uint64_t)index + (tasks->wraps && index < 0 ? tasks->axis.length : 0);
}

// Each that returns a size_t gives the position of an index that is out of range, or SIZE_MAX.
SCALAR size_t gather_element(const Tasks *tasks, size_t i) {
    const size_t position = tasks->selects ? i / tasks->axis.inner % tasks->index_axis.length : i;
    const uint64_t index = index_at(tasks, position);
    if (index >= tasks->axis.length) return position;
    const size_t start = line_start(tasks, &tasks->x.shape, &tasks->result.shape, i);
    move_element(&tasks->result, i, &tasks->x, start + index * tasks->axis.inner);
    return SIZE_MAX;
}

SCALAR size_t gather_part(const Tasks *tasks, size_t i) {
    const size_t slice = i / tasks->parts;
    const size_t position = slice % tasks->index_axis.length;
    const uint64_t index = index_at(tasks, position);
    if (index >= tasks->axis.length) return position;
    const size_t source = slice / tasks->index_axis.length * tasks->axis.length + index;
    const size_t from = source * tasks->parts + i % tasks->parts;
#ifdef __CUDACC__
    ((uint4 *)tasks->result.data)[i] = ((const uint4 *)tasks->x.data)[from];
#else
    const size_t bytes = tasks->axis.inner * datatype_size(tasks->x.datatype) / tasks->parts;
    memcpy((char *)tasks->result.data + i * bytes, (const char *)tasks->x.data + from * bytes,
           bytes);
#endif
    return SIZE_MAX;
}

SCALAR void deposit(const Tasks *tasks, size_t target, size_t i) {
    const Tensor *x = &tasks->x;
    const Tensor *result = &tasks->result;
    if (tasks->kind == TASKS_PLACE)
        move_element(result, target, x, i);
    else if (result->datatype == DATATYPE_FP64)
        ((double *)result->data)[target] += load_double(x->data, x->datatype, i);
    else
        store_integer(result->data, x->datatype, target,
                      (uint64_t)load_integer(result->data, x->datatype, target) +
                          (uint64_t)load_integer(x->data, x->datatype, i));
}

// Each sum has one task, which adds in order of index: no atomics, and the same bits every time.
SCALAR size_t scatter_line(const Tasks *tasks, size_t task) {
    const Axis from = tasks->index_axis;
    const size_t line = task % (from.outer * from.inner);
    const size_t part = task / (from.outer * from.inner);
    const size_t first = line / from.inner * from.length * from.inner + line % from.inner;
    const size_t start = line_start(tasks, &tasks->result.shape, &tasks->x.shape, first);
    for (size_t k = 0, i = first; k < from.length; k++, i += from.inner) {
        const size_t position = tasks->selects ? k : i;
        const uint64_t index = index_at(tasks, position);
        if (index >= tasks->axis.length) return position;
        if ((index & (tasks->parts - 1)) == part)
            deposit(tasks, start + index * tasks->axis.inner, i);
    }
    return SIZE_MAX;
}

SCALAR size_t elect(const Tasks *tasks, size_t position) {
    const uint64_t index = index_at(tasks, position);
    if (index >= tasks->axis.length) return position;
    uint32_t *elected = (uint32_t *)tasks->result.data + index;
#ifdef __CUDACC__
    *(volatile uint32_t *)elected = (uint32_t)position;
#else
    __atomic_store_n(elected, (uint32_t)position, __ATOMIC_RELAXED);
#endif
    return SIZE_MAX;
}

SCALAR size_t place_nonzero(const Tasks *tasks, size_t i) {
    const Exact value = {((const double *)tasks->x.data)[i], 0};
    if (value.nearest == 0) return SIZE_MAX;
    const size_t position = i / tasks->axis.inner % tasks->index_axis.length;
    const uint64_t index = index_at(tasks, position);
    if (index >= tasks->axis.length) return position;
    const Tensor *result = &tasks->result;
    const size_t start = line_start(tasks, &result->shape, &tasks->x.shape, i);
    store_float(result->data, result->datatype, start + index * tasks->axis.inner,
                datatype_is_half(result->datatype) ? odd_float(value) : (float)value.nearest);
    return SIZE_MAX;
}

typedef struct {
    Exact value;
    size_t position;
} Peak;

// NaN is the peak either way, and the first of equals wins.
SCALAR Peak higher_peak(Peak best, const Tasks *tasks, size_t row, size_t position) {
    const Axis axis = tasks->axis;
    const size_t i = (row / axis.inner * axis.length + position) * axis.inner + row % axis.inner;
    Peak next = {load_exact(tasks->x.data, tasks->x.datatype, i), position};
    if (tasks->lowest) {
        next.value.nearest = -next.value.nearest;
        next.value.rest = -next.value.rest;
    }
    const bool reaches = isnan(next.value.nearest) || exact_reaches(next.value, best.value);
    const bool is_reached = isnan(best.value.nearest) || exact_reaches(best.value, next.value);
    return reaches && (!is_reached || position < best.position) ? next : best;
}

SCALAR void find_peak(const Tasks *tasks, size_t task) {
    Peak best = {{-(double)INFINITY, 0}, SIZE_MAX};
    if (tasks->kind == TASKS_FIND_PEAKS) {
        for (size_t k = task % tasks->parts; k < tasks->axis.length; k += tasks->parts)
            best = higher_peak(best, tasks, task / tasks->parts, k);
    } else {
        for (size_t k = 0; k < tasks->parts; k++)
            best = higher_peak(best, tasks, task, index_at(tasks, task * tasks->parts + k));
    }
    ((uint64_t *)tasks->result.data)[task] = best.position;
}

// Returns a fault word, or NO_FAULT.
SCALAR uint64_t run_task(const Tasks *tasks, size_t task, unsigned launch) {
    size_t bad_index = SIZE_MAX;
    switch (tasks->kind) {
    case TASKS_CONVERT:
        return convert_element(&tasks->x, &tasks->result, task)
                   ? NO_FAULT
                   : fault_word(launch, task, FAULT_DOES_NOT_FIT);
    case TASKS_REPEAT:
        move_element(&tasks->result, task, &tasks->x, task % tasks->axis.length);
        break;
    case TASKS_GATHER: bad_index = gather_element(tasks, task); break;
    case TASKS_GATHER_PARTS: bad_index = gather_part(tasks, task); break;
    case TASKS_PLACE:
    case TASKS_SCATTER: bad_index = scatter_line(tasks, task); break;
    case TASKS_ELECT: bad_index = elect(tasks, task); break;
    case TASKS_PLACE_NONZERO: bad_index = place_nonzero(tasks, task); break;
    default: find_peak(tasks, task);
    }
    return bad_index == SIZE_MAX ? NO_FAULT : fault_word(launch, bad_index, FAULT_BAD_INDEX);
}

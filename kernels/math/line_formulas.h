// What each kind of task in lines.h does.
#pragma once

#include "kernels/fault.h"
#include "kernels/lines.h"
#include "kernels/math/exact.h"

#include <math.h>
#include <string.h>

// The positions from `start` up to `end`, of a line whose first element is `first`.
typedef struct {
    size_t line;
    size_t number;
    size_t first;
    size_t start;
    size_t end;
} Part;

SCALAR Part part_of(const Lines *lines, size_t task) {
    const Axis axis = lines->axis;
    const size_t line = task / axis.inner / lines->parts * axis.inner + task % axis.inner;
    const size_t number = task / axis.inner % lines->parts;
    const size_t length = divide_up(axis.length, lines->parts);
    const Part part = {line, number, line_element(axis, line, 0), number * length,
                       min_size(axis.length, (number + 1) * length)};
    return part;
}

SCALAR size_t part_element(const Lines *lines, const Part *part, size_t position) {
    const Axis axis = lines->axis;
    return part->first + (lines->reversed ? axis.length - 1 - position : position) * axis.inner;
}

// Only one of the two is in use.
typedef struct {
    double real;
    uint64_t whole;
} Total;

SCALAR void add_to_total(Total *total, const Tensor *terms, size_t i) {
    if (datatype_is_float(terms->datatype))
        total->real += load_double(terms->data, terms->datatype, i);
    else
        total->whole += (uint64_t)load_integer(terms->data, terms->datatype, i);
}

SCALAR void store_total(const Tensor *result, size_t i, const Total *total) {
    if (datatype_is_float(result->datatype))
        store_double(result->data, result->datatype, i, total->real);
    else
        store_integer(result->data, result->datatype, i, total->whole);
}

SCALAR void sum_part(const Lines *lines, size_t task) {
    const Part part = part_of(lines, task);
    Total total = {0};
    for (size_t k = part.start; k < part.end; k++)
        add_to_total(&total, &lines->x, part_element(lines, &part, k));
    store_total(&lines->result, task, &total);
}

SCALAR void scan_part(const Lines *lines, size_t task) {
    const Part part = part_of(lines, task);
    Total total = {0};
    for (size_t back = part.number; back > 0; back--)
        add_to_total(&total, &lines->other, task - back * lines->axis.inner);
    for (size_t k = part.start; k < part.end; k++) {
        const size_t i = part_element(lines, &part, k);
        add_to_total(&total, &lines->x, i);
        store_total(&lines->result, i, &total);
    }
}

// A number that rises with the element, or falls if the work is reversed. NaN is above all.
SCALAR uint64_t rank_of(const Lines *lines, size_t i) {
    const uint64_t sign = (uint64_t)1 << 63;
    const Tensor *x = &lines->x;
    uint64_t bits = 0;
    if (datatype_is_float(x->datatype)) {
        const double value = load_double(x->data, x->datatype, i);
        memcpy(&bits, &value, sizeof bits);
        bits = bits & sign ? 0 - bits : bits | sign;
        if (isnan(value)) bits = UINT64_MAX;
    } else {
        bits = (uint64_t)load_integer(x->data, x->datatype, i);
        if (x->datatype != DATATYPE_UINT64) bits ^= sign;
    }
    return lines->reversed ? ~bits : bits;
}

// No part is empty.
SCALAR void find_extreme(const Lines *lines, size_t task) {
    const Part part = part_of(lines, task);
    const bool has_nan_last = lines->reversed && datatype_is_float(lines->x.datatype);
    size_t best = part_element(lines, &part, part.start);
    uint64_t best_rank = 0;
    for (size_t k = part.start; k < part.end; k++) {
        const size_t i = part_element(lines, &part, k);
        // Taking one off turns the last rank, which is 0, into the first.
        const uint64_t rank = rank_of(lines, i) - has_nan_last;
        if (rank <= best_rank) continue;
        best = i;
        best_rank = rank;
    }
    copy_element(lines->result.data, task, lines->x.data, best, lines->x.datatype);
}

SCALAR size_t sorted_position(const Lines *lines, size_t line, size_t place) {
    return ((const uint64_t *)lines->other.data)[line * lines->axis.length + place];
}

SCALAR size_t run_size(const Lines *lines, size_t run) {
    const size_t length = lines->axis.length;
    return min_size(length - min_size(length, run * lines->width),
                    min_size(lines->width, lines->kept));
}

// Once the run is full, most elements are turned away by one comparison.
SCALAR void sort_run(const Lines *lines, size_t task) {
    const Axis axis = lines->axis;
    const size_t runs = divide_up(axis.length, lines->width);
    const size_t run = task % runs;
    const size_t first = line_element(axis, task / runs, 0);
    const size_t room = run_size(lines, run);
    uint64_t *sorted = (uint64_t *)lines->result.data + task / runs * axis.length +
                       run * min_size(lines->width, lines->kept);
    const size_t start = run * lines->width;
    uint64_t last_rank = 0;
    for (size_t k = 0; k < min_size(lines->width, axis.length - start); k++) {
        const uint64_t rank = rank_of(lines, first + (start + k) * axis.inner);
        if (k >= room && rank <= last_rank) continue;
        size_t place = min_size(k, room - 1);
        for (; place > 0 && rank_of(lines, first + sorted[place - 1] * axis.inner) < rank; place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = start + k;
        last_rank = rank_of(lines, first + sorted[min_size(k, room - 1)] * axis.inner);
    }
}

// An element finds its own place, by a search of the neighbouring run.
SCALAR void merge_element(const Lines *lines, size_t task) {
    const Axis axis = lines->axis;
    const size_t pitch = min_size(lines->width, lines->kept);
    const size_t line = task / merged_places(lines);
    const size_t run = task % merged_places(lines) / pitch;
    const size_t own = task % pitch;
    if (own >= run_size(lines, run)) return;

    const size_t first = line_element(axis, line, 0);
    const size_t position = sorted_position(lines, line, run * pitch + own);
    const uint64_t rank = rank_of(lines, first + position * axis.inner);
    size_t ahead = 0;
    for (size_t end = run_size(lines, run ^ 1); ahead < end;) {
        const size_t middle = (ahead + end) / 2;
        const size_t rival = sorted_position(lines, line, (run ^ 1) * pitch + middle);
        const uint64_t rival_rank = rank_of(lines, first + rival * axis.inner);
        if (rival_rank > rank || (rival_rank == rank && rival < position))
            ahead = middle + 1;
        else
            end = middle;
    }
    const size_t next_pitch = min_size(2 * lines->width, lines->kept);
    uint64_t *merged = (uint64_t *)lines->result.data + line * axis.length;
    if (own + ahead < next_pitch) merged[run / 2 * next_pitch + own + ahead] = position;
}

SCALAR void take_element(const Lines *lines, size_t task) {
    const Axis axis = lines->axis;
    const size_t line = task / axis.inner / lines->kept * axis.inner + task % axis.inner;
    const size_t position = sorted_position(lines, line, task / axis.inner % lines->kept);
    copy_element(lines->result.data, task, lines->x.data, line_element(axis, line, position),
                 lines->x.datatype);
    ((uint64_t *)lines->positions.data)[task] = position;
}

SCALAR Exact column_boundary(const Lines *lines, size_t i) {
    return load_exact(lines->other.data, lines->other.datatype, i);
}

SCALAR uint64_t check_column_boundary(const Lines *lines, size_t i, unsigned launch) {
    const Exact boundary = column_boundary(lines, i);
    if (isnan(boundary.nearest)) return fault_word(launch, i, FAULT_NAN_BOUNDARY);
    if (i % lines->axis.length == 0 || exact_reaches(boundary, column_boundary(lines, i - 1)))
        return NO_FAULT;
    return fault_word(launch, i, FAULT_DESCENDING_BOUNDARY);
}

// Whole numbers add up to the same in any order.
SCALAR void count_one(const Tensor *counts, size_t bin) {
#ifdef __CUDACC__
    atomicAdd((unsigned long long *)counts->data + bin, 1);
#else
    __atomic_fetch_add((uint64_t *)counts->data + bin, 1, __ATOMIC_RELAXED);
#endif
}

SCALAR void digitize_in_column(const Lines *lines, size_t i) {
    const size_t column = i % lines->axis.outer;
    const size_t length = lines->axis.length;
    const Exact x = load_exact(lines->x.data, lines->x.datatype, i);
    size_t bin = isnan(x.nearest) ? length : 0;
    for (size_t end = length; bin < end;) {
        const size_t middle = (bin + end) / 2;
        const Exact boundary = column_boundary(lines, column * length + middle);
        if (lines->reversed ? exact_reaches(x, boundary) : !exact_reaches(boundary, x))
            bin = middle + 1;
        else
            end = middle;
    }
    if (lines->kind == LINES_HISTOGRAM)
        count_one(&lines->result, column * (length + 1) + bin);
    else
        store_integer(lines->result.data, lines->result.datatype, i, bin);
}

// Returns a fault word, or NO_FAULT.
SCALAR uint64_t run_line_task(const Lines *lines, size_t task, unsigned launch) {
    switch (lines->kind) {
    case LINES_SUM: sum_part(lines, task); break;
    case LINES_EXTREME: find_extreme(lines, task); break;
    case LINES_SCAN: scan_part(lines, task); break;
    case LINES_INSERT: sort_run(lines, task); break;
    case LINES_MERGE: merge_element(lines, task); break;
    case LINES_TAKE: take_element(lines, task); break;
    case LINES_CHECK_BOUNDARIES: return check_column_boundary(lines, task, launch);
    default: digitize_in_column(lines, task);
    }
    return NO_FAULT;
}

// Digitization's search, for both back ends.
//
// Each boundary first becomes a threshold: the least x for which it counts. That settles the side
// and the two types once, and leaves one comparison, x >= threshold. Where x fits a float, so do
// the thresholds, and a table of even cells narrows the search to the few that share x's cell.
#pragma once

#include "kernels/digitize.h"
#include "kernels/fault.h"
#include "kernels/math/exact.h"

#include <float.h>
#include <math.h>

HOST_DEVICE bool searches_floats(Datatype x) {
    return x == DATATYPE_FP32 || datatype_is_half(x);
}

// As numpy.linspace, which rounds the product before it adds.
SCALAR double even_boundary(const Digitize *digitize, size_t index) {
    if (index == 0) return digitize->low;
    if (index + 1 == digitize->boundary_count) return digitize->high;
    const double step = (digitize->high - digitize->low) / (double)(digitize->boundary_count - 1);
    const volatile double offset = (double)index * step;
    return offset + digitize->low;
}

SCALAR Exact boundary_at(const Digitize *digitize, size_t index) {
    const Tensor *boundaries = &digitize->boundaries;
    if (boundaries->datatype != DATATYPE_NONE)
        return load_exact(boundaries->data, boundaries->datatype, index);
    const Exact value = {(double)(float)even_boundary(digitize, index), 0};
    return value;
}

// NaN, which nothing reaches, if even infinity falls short.
SCALAR float float_threshold(Exact threshold) {
    const float nearest = (float)threshold.nearest;
    const Exact rounded = {(double)nearest, 0};
    if (exact_reaches(rounded, threshold)) return nearest;
    return nearest > FLT_MAX ? NAN : nextafterf(nearest, INFINITY);
}

// Writes one threshold to the scratch. Returns the boundary's fault word, or NO_FAULT.
SCALAR uint64_t prepare_threshold(const Digitize *digitize, size_t index, unsigned launch) {
    const Exact boundary = boundary_at(digitize, index);
    const Exact threshold = {boundary.nearest, boundary.rest + (digitize->right ? 0 : 0.5)};
    if (searches_floats(digitize->x.datatype))
        ((float *)digitize->scratch)[index] = float_threshold(threshold);
    else
        ((Exact *)digitize->scratch)[index] = threshold;
    if (isnan(boundary.nearest)) return fault_word(launch, index, FAULT_NAN_BOUNDARY);
    if (index > 0 && !exact_reaches(boundary, boundary_at(digitize, index - 1)))
        return fault_word(launch, index, FAULT_DESCENDING_BOUNDARY);
    return NO_FAULT;
}

SCALAR uint32_t search_exact(const Exact *thresholds, uint32_t count, Exact x) {
    if (isnan(x.nearest)) return count;
    uint32_t low = 0;
    for (uint32_t high = count; low < high;) {
        const uint32_t middle = (low + high) / 2;
        const bool reached = exact_reaches(x, thresholds[middle]);
        low = reached ? middle + 1 : low;
        high = reached ? high : middle;
    }
    return low;
}

typedef struct {
    const float *thresholds;
    uint32_t count;
    uint32_t *starts; // cell c holds the thresholds from starts[c] up to starts[c + 1]
    uint32_t cells;
    float origin;
    float scale;
} CellTable;

// More cells than this no longer shorten the search.
HOST_DEVICE size_t useful_cells(size_t thresholds) {
    return 16 * thresholds + 1;
}

// The outermost thresholds are left out of the span, because they are often infinite.
SCALAR CellTable cell_table(const float *thresholds, uint32_t count, uint32_t *starts,
                            uint32_t cells) {
    CellTable table = {thresholds, count, starts, cells, 0, 1};
    if (count < 4) return table;
    const float spacing = (thresholds[count - 2] - thresholds[1]) / (float)(count - 3);
    const float scale = (float)cells / (spacing * (float)(count - 1));
    if (scale > 0 && scale <= FLT_MAX && thresholds[1] - spacing >= -FLT_MAX) {
        table.origin = thresholds[1] - spacing;
        table.scale = scale;
    }
    return table;
}

// Never decreases as x grows, which is all that the search relies on. NaN is in the last cell.
SCALAR uint32_t cell_of(const CellTable *table, float x) {
    const float last = (float)(table->cells - 1);
    const float position = (x - table->origin) * table->scale;
    const float below_last = position < last ? position : last;
    return (uint32_t)(int32_t)(below_last > 0 ? below_last : 0);
}

// Call for each index from 0 to the count inclusive. The thresholds must be in order.
SCALAR void fill_starts(const CellTable *table, uint32_t index) {
    const uint32_t first = index == 0 ? 0 : cell_of(table, table->thresholds[index - 1]) + 1;
    const uint32_t last =
        index == table->count ? table->cells : cell_of(table, table->thresholds[index]);
    for (uint32_t cell = first; cell <= last; cell++) table->starts[cell] = index;
}

SCALAR uint32_t search_floats(const float *thresholds, uint32_t low, uint32_t high, float x) {
    while (low < high) {
        const uint32_t middle = (low + high) / 2;
        const bool reached = x >= thresholds[middle];
        low = reached ? middle + 1 : low;
        high = reached ? high : middle;
    }
    return low;
}

SCALAR uint32_t search_table(const CellTable *table, float x) {
    const uint32_t cell = cell_of(table, x);
    const uint32_t found =
        search_floats(table->thresholds, table->starts[cell], table->starts[cell + 1], x);
    return isnan(x) ? table->count : found;
}

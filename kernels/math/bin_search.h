// Digitization's search, for both back ends.
//
// Each boundary first becomes a threshold: the least x for which it counts. That settles the side
// and the two types once, and leaves one comparison, x >= threshold. Where x fits a float, so do
// the thresholds, and a table of cells narrows the search to the few that share x's cell.
#pragma once

#include "kernels/digitize.h"
#include "kernels/fault.h"
#include "kernels/math/exact.h"

#include <float.h>
#include <math.h>
#include <string.h>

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

// Cells are even in x, or else in its bits, which grow as its logarithm does.
typedef struct {
    float origin;
    float scale;
    float last; // the last cell's number
    bool logarithmic;
} CellScale;

typedef struct {
    const float *thresholds;
    uint32_t count;
    uint32_t *starts; // cell c holds the thresholds from starts[c] up to starts[c + 1]
    uint32_t cells;
    CellScale scale;
} CellTable;

// More cells than this no longer shorten the search.
HOST_DEVICE size_t useful_cells(size_t thresholds) {
    return 16 * thresholds + 1;
}

SCALAR float coordinate_of(float x, bool logarithmic) {
    int32_t bits = 0;
    memcpy(&bits, &x, sizeof bits);
    return logarithmic ? (float)bits : x;
}

// Never decreases as x grows, which is all that the search relies on. A NaN threshold is past
// infinity.
SCALAR uint32_t cell_of(CellScale cells, float x) {
    const float position = (coordinate_of(x, cells.logarithmic) - cells.origin) * cells.scale;
#ifdef __CUDACC__
    return __float2uint_rz(fminf(position, cells.last)); // which stops at 0
#else
    const float below_last = position < cells.last ? position : cells.last;
    return (uint32_t)(int32_t)(below_last > 0 ? below_last : 0);
#endif
}

// The outermost thresholds are left out of the span, because they are often infinite.
SCALAR CellScale scale_over(const float *thresholds, uint32_t count, uint32_t cells,
                            bool logarithmic) {
    CellScale result = {0, 1, (float)(cells - 1), logarithmic};
    if (count < 4) return result;
    const float low = coordinate_of(thresholds[1], logarithmic);
    const float high = coordinate_of(thresholds[count - 2], logarithmic);
    const float spacing = (high - low) / (float)(count - 3);
    const float scale = (float)cells / (spacing * (float)(count - 1));
    // The bits of negative numbers are out of order, so those must all be in the first cell.
    const float origin = logarithmic ? fmaxf(low - spacing, 0) : low - spacing;
    if (scale > 0 && scale <= FLT_MAX && origin >= -FLT_MAX) {
        result.origin = origin;
        result.scale = scale;
    }
    return result;
}

// Takes the scale that spreads the middle half of the thresholds over more cells. Those with a long
// tail would crowd into the first few even ones.
SCALAR CellScale best_scale(const float *thresholds, uint32_t count, uint32_t cells) {
    const CellScale even = scale_over(thresholds, count, cells, false);
    if (count < 4) return even;
    const CellScale logarithmic = scale_over(thresholds, count, cells, true);
    const float low = thresholds[count / 4];
    const float high = thresholds[count - 1 - count / 4];
    const bool spreads_more = cell_of(logarithmic, high) - cell_of(logarithmic, low) >
                              cell_of(even, high) - cell_of(even, low);
    return spreads_more ? logarithmic : even;
}

SCALAR CellTable cell_table(const float *thresholds, uint32_t count, uint32_t *starts,
                            uint32_t cells) {
    const CellTable table = {thresholds, count, starts, cells,
                             best_scale(thresholds, count, cells)};
    return table;
}

// Call for each index from 0 to the count inclusive. The thresholds must be in order.
SCALAR void fill_starts(const CellTable *table, uint32_t index) {
    const uint32_t first = index == 0 ? 0 : cell_of(table->scale, table->thresholds[index - 1]) + 1;
    const uint32_t last =
        index == table->count ? table->cells : cell_of(table->scale, table->thresholds[index]);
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

// Work along the lines of one dimension, for tensors of any type, as independent tasks. It is
// written once for both back ends, in math/line_formulas.h.
#pragma once

#include "kernels/tensor.h"

typedef enum {
    // These cut each line into `parts`, and have a task for each of [outer, parts, inner]. Floats
    // are added in double, and integers wrap.
    LINES_SUM,
    LINES_EXTREME, // the largest of the part, or if `reversed` the smallest; NaN if it has one
    LINES_SCAN,    // the part's running sums, which start from the parts' sums in `other`

    // A merge sort, from the largest down unless `reversed`, in which equals keep their order.
    // `other` and `result` hold positions, as [lines, length].
    LINES_INSERT, // a task for each run of `width`, which it sorts
    LINES_MERGE,  // a task for each element that is still kept, which finds its place in two runs
    LINES_TAKE,   // the elements at the first `kept` positions of each line, and those `positions`

    // For x [rows, columns] and boundaries [columns, length], which are `other`.
    LINES_CHECK_BOUNDARIES, // a task for each boundary
    LINES_DIGITIZE,         // a task for each x, which counts an equal boundary if `reversed`
    LINES_HISTOGRAM,        // the same, but it adds one to that bin of its column
} LineKind;

typedef struct {
    LineKind kind;
    size_t count;  // of tasks
    size_t effort; // roughly, the elements that each one visits
    Tensor x;
    Axis axis;
    Tensor other;
    Tensor result;
    Tensor positions;
    bool reversed; // a sum goes from the line's end
    size_t parts;
    size_t width; // of the runs, in elements of x
    size_t kept;  // the most that a run keeps
} Lines;

// Where element `position` of a line lies. Lines are numbered outer * axis.inner + inner.
HOST_DEVICE size_t line_element(Axis axis, size_t line, size_t position) {
    return (line / axis.inner * axis.length + position) * axis.inner + line % axis.inner;
}

// How many places a line's runs take, each of which but the last is full.
HOST_DEVICE size_t merged_places(const Lines *lines) {
    return divide_up(lines->axis.length, lines->width) * min_size(lines->width, lines->kept);
}

// What rules build with, beyond builder.h. Axes are counted from the start, and have been checked.
#pragma once

#include "daemon/onnx/integers.h"
#include "daemon/onnx/step.h"

#define ORDER(...) ((Dimensions){COUNT_OF(((int[]){__VA_ARGS__})), {__VA_ARGS__}})
#define SHAPE(b, ...)                                                                              \
    shape_from(b, (const size_t[]){__VA_ARGS__}, COUNT_OF(((size_t[]){__VA_ARGS__})))

// These fail for a shape that is too large.
void append_length(Builder *b, Shape *shape, int64_t length);
Shape shape_from(Builder *b, const size_t *lengths, size_t count);
// The product of the lengths from axis `first` up to `end`.
size_t count_between(const Shape *shape, int first, int end);

static inline int rank_of(const Builder *b, ValueId x) {
    return graph_type(b->graph, x)->shape.rank;
}

static inline size_t length_along(const Builder *b, ValueId x, int axis) {
    return graph_type(b->graph, x)->shape.dims[axis];
}

static inline bool is_float(const Builder *b, ValueId x) {
    return datatype_is_float(datatype_of(b, x));
}

// Each fails unless it is so, and returns whether all is well.
bool check_rank(Builder *b, ValueId x, int lowest, int highest);
bool check_floats(Builder *b, ValueId x);
bool check_same_type(Builder *b, ValueId x, ValueId other);

ValueId literal(Builder *b, Datatype datatype, Shape shape, const void *data);
// A scalar of any type. One that is beyond an integer type's range becomes its limit.
ValueId scalar(Builder *b, double value, Datatype datatype);
// x and a number of its type.
ValueId with_number(Builder *b, const char *op, ValueId x, double number);
// It is x for a factor of 1.
ValueId scaled(Builder *b, ValueId x, double factor);
ValueId filled(Builder *b, double value, Datatype datatype, Shape shape);
// INT64.
ValueId counting(Builder *b, int64_t start, int64_t end, int64_t step);
// 0, 1, ... along the axis of a tensor of that rank, whose other lengths are 1.
ValueId positions_along(Builder *b, size_t length, int axis, int rank);

// As ONNX's Cast, which wraps integers and saturates floats.
ValueId converted(Builder *b, ValueId x, Datatype datatype);
// Of integers, with the divisor's sign.
ValueId modulo(Builder *b, ValueId x, ValueId divisor);

// For a norm. As in PyTorch, its gradient at 0 is 0, where that of a plain root is infinite.
ValueId norm_root(Builder *b, ValueId x, double degree);
// As ONNX's, which keeps a result near 0 that our op would round away.
ValueId log_softmax(Builder *b, ValueId x, int axis);

// A view, if the shape has as many elements.
ValueId reshaped(Builder *b, ValueId x, Shape shape);
// With the axis replaced by these, which have as many elements.
ValueId split_axis(Builder *b, ValueId x, int axis, Shape lengths);
// With the axes from `first` up to `end` as one, which for none is a new axis.
ValueId merge_axes(Builder *b, ValueId x, int first, int end);
// Without those whose bits are set, which have a length of 1.
ValueId without_axes(Builder *b, ValueId x, unsigned axes);
// A vector as [C, 1, ...], for a tensor [N, C, ...] of that rank.
ValueId by_channel(Builder *b, ValueId x, int rank);

ValueId permuted(Builder *b, ValueId x, Dimensions order);
ValueId sliced(Builder *b, ValueId x, int axis, size_t start, size_t end);
ValueId selected(Builder *b, ValueId x, int axis, ValueId index);
ValueId flipped(Builder *b, ValueId x, int axis);
ValueId joined(Builder *b, const ValueId *pieces, size_t count, int axis);
// With the scalar `value` so many times before and after. A negative count cuts off.
ValueId padded(Builder *b, ValueId x, int axis, int64_t before, int64_t after, ValueId value);

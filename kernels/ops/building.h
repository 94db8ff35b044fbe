// What the ops that programs are built from share.
#pragma once

#include "kernels/ops/formula.h"

// clang-format off
#define DATA_INPUT {"x", PORT_ANY, GRADIENT("grad_x")}
#define DATA_OUTPUT {"y", .gradient = "grad_y"}
// clang-format on
#define DIMENSION_PARAMETER(fallback) INTEGER_PARAMETER("dim", fallback, -MAX_RANK, MAX_RANK - 1)

#ifdef OP_ROW
// These do nothing if `to` is absent.
void copy_tensor(Lane *lane, const Tensor *to, const Tensor *from);
void convert_tensor(Lane *lane, const Tensor *to, const Tensor *from);
void zero_tensor(Lane *lane, const Tensor *to);

// For an op whose output has its input's elements.
void launch_copy(Lane *lane, const Call *call);

void copy_strided(Lane *lane, const Shape *shape, Operand to, Operand from);
// Every `step`-th slice of the tensor along a dimension, from `start` on.
Operand sliced_operand(const Tensor *tensor, int dimension, size_t start, size_t step);
// Dimension i of `to` is dimension order[i] of `from`.
void copy_permuted(Lane *lane, void *to, const Tensor *from, const int *order);

Shape shape_without(const Shape *shape, int dimension);
// The first `rank` dimensions.
Shape shape_leading(const Shape *shape, int rank);
// Makes `shape` what it and `other` broadcast to. False if they do not; it may have grown too
// large.
bool shape_broadcast(Symbols *symbols, Shape *shape, const Shape *other);
// Whether a tensor of that shape can be repeated to fill `whole`.
bool shape_expands_to(Symbols *symbols, const Shape *shape, const Shape *whole);
// Gives the call's first output its type, unless it would have too many elements.
Status describe_output(Call *call, Datatype datatype, const Shape *shape);

// The least and the greatest double that an integer type holds.
double lowest_integer(Datatype datatype);
double highest_integer(Datatype datatype);

// Into how many parts to cut each of `tasks`, so that the device has enough: a power of two.
size_t parts_for(const Backend *backend, size_t tasks, size_t most);
#endif

// Reductions over the dimensions that `dim` lists, or all of them. Where those are not neighbours,
// x is first permuted, so that each kernel sees [outer, length, inner].
#pragma once

#include "kernels/ops/building.h"

enum { DIM, KEEPDIM };

#define KEEPDIM_PARAMETER FLAG_PARAMETER("keepdim", false)
#define REDUCTION_PARAMETERS DIMENSIONS_PARAMETER("dim", INFINITY), KEEPDIM_PARAMETER

// Its `variant` is whether it seeks the smallest.
#define EXTREME(op, text, is_smallest)                                                             \
    ROW(op, .summary = (text), .inputs = {DATA_INPUT}, .outputs = {DATA_OUTPUT},                   \
        .parameters = {REDUCTION_PARAMETERS}, .infer = extreme_infer,                              \
        .prepare = reduction_prepare, .forward = extreme_forward, .variant = (is_smallest))

// A bit for each dimension of x that is reduced. Those past its rank mean nothing.
unsigned reduced_dimensions(const Call *call);
// x's shape, with 1 in their places.
Shape reduced_shape(const Call *call);
// How many elements of x each result is made of.
size_t reduced_count(const Call *call);

// The result has x's type.
Status reduction_infer(Call *call);
Status reduction_prepare(Call *call);
// The sum over `divisor`, which is 1 for integers.
void reduction_sum(Lane *lane, const Call *call, double divisor);

Status extreme_infer(Call *call);
void extreme_forward(Lane *lane, const Call *call);

// FP64 or INT64.
Datatype total_datatype(Datatype datatype);
// Tasks for the parts of x's lines. None is empty unless the lines are.
Lines lines_in_parts(LineKind kind, const Tensor *x, Axis axis);
// The room for a result of each part, if a line has several.
size_t parts_bytes(Axis axis);

// What the ops that programs are built from share.
#pragma once

#include "kernels/ops/formula.h"

// clang-format off
#define DATA_INPUT {"x", PORT_ANY, GRADIENT("grad_x")}
#define DATA_OUTPUT {"y", .gradient = "grad_y"}
#define ARITHMETIC_INPUTS {"a", PORT_ARITHMETIC, GRADIENT("grad_a")}, {"b", PORT_ARITHMETIC, GRADIENT("grad_b")}
#define INDEXING_PORTS .inputs = {DATA_INPUT, {"index", PORT_INDEX}}, .outputs = {DATA_OUTPUT}
// clang-format on
#define DIMENSION_PARAMETER(fallback) INTEGER_PARAMETER("dim", fallback, -MAX_RANK, MAX_RANK - 1)

#ifdef OP_ROW
// These do nothing if `to` is absent.
void copy_tensor(Lane *lane, const Tensor *to, const Tensor *from);
void convert_tensor(Lane *lane, const Tensor *to, const Tensor *from);

// For an op whose output has its input's elements.
void launch_copy(Lane *lane, const Call *call);

Shape shape_without(const Shape *shape, int dimension);

Status arithmetic_infer(Call *call);
// result = formula(a, b), or the tasks of that kind for integers.
void arithmetic_launch(Lane *lane, const Call *call, const Formula *formula, TaskKind for_integers);
void map_pair(Lane *lane, const Call *call, const Formula *formula, const Tensor *a,
              const Tensor *b, const Tensor *result);

// gather and index_select, whose parameter 0 is the dimension.
Status indexing_prepare(Call *call);
void indexing_launch(Lane *lane, const Call *call, bool selects);

// Into how many parts to cut each of `tasks`, so that the device has enough: a power of two.
size_t parts_for(const Backend *backend, size_t tasks, size_t most);
#endif

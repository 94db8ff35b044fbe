// What layer_norm and rms_norm share. A graph makes them of other ops.
#pragma once

#include "kernels/ops/building.h"

// clang-format off
#define NORM_INPUTS {"x", GRADIENT("grad_x")}, {"weight", .optional = true, GRADIENT("grad_weight")}
#define NORM_PARAMETERS(eps) {"normalized_shape", PARAMETER_SHAPE, INFINITY}, REAL_PARAMETER("eps", eps)
// clang-format on

// How many of x's last dimensions are normalized: those of `normalized_shape`, else those of the
// weight or the bias, else one.
int normalized_rank(const Call *call);
Status norm_infer(Call *call);

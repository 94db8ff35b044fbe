#include "kernels/ops/norm.h"

ROW(layer_norm,
    .summary = "(x - mean) / sqrt(variance + eps) * weight + bias, over the last dimensions",
    .inputs = {NORM_INPUTS, {"bias", .optional = true, GRADIENT("grad_bias")}},
    .outputs = {DATA_OUTPUT}, .parameters = {NORM_PARAMETERS(1e-5)}, .infer = norm_infer);

#include "kernels/ops/norm.h"

ROW(rms_norm, .summary = "x / sqrt(mean(x^2) + eps) * weight, over the last dimensions",
    .inputs = {NORM_INPUTS}, .outputs = {DATA_OUTPUT}, .parameters = {NORM_PARAMETERS(INFINITY)},
    .infer = norm_infer);

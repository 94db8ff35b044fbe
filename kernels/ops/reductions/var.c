#include "kernels/ops/reduction.h"

ROW(var, .summary = "The sum of squares about the mean, over the count less correction",
    .inputs = {{"x", PORT_REAL, GRADIENT("grad_x")}}, .outputs = {DATA_OUTPUT},
    .parameters = {REDUCTION_PARAMETERS, REAL_PARAMETER("correction", 1)},
    .infer = reduction_infer);

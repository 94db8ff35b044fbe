#include "kernels/ops/reduction.h"

ROW(logsumexp, .summary = "log(sum(exp(x))) of all of x, or along dim, without overflow",
    .inputs = {{"x", PORT_REAL, GRADIENT("grad_x")}}, .outputs = {DATA_OUTPUT},
    .parameters = {REDUCTION_PARAMETERS}, .infer = reduction_infer);

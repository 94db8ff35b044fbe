#include "kernels/ops/building.h"

ROW(detach, .summary = "x, as a constant that no gradient passes",
    .inputs = {{"x", PORT_ANY, .derivative = DERIVATIVE_CONSTANT}}, .outputs = {{"y"}},
    .is_view = true, .infer = op_infer_like_input, .forward = launch_copy);

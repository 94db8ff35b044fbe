#include "kernels/ops/building.h"

ROW(detach, .summary = "x, as a constant that no gradient passes",
    .inputs = {{"x", PORT_ANY, .derivative = DERIVATIVE_CONSTANT}}, .outputs = {{"y"}},
    .plan = op_plan_like_input, .forward = launch_copy);

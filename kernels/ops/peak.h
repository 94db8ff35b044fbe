// argmax and argmin. A row's `variant` is whether it seeks the smallest.
#pragma once

#include "kernels/ops/reduction.h"

#define PEAK(op, text, is_smallest)                                                                \
    ROW(op, .summary = (text), .inputs = {{"x", PORT_ANY, .derivative = DERIVATIVE_CONSTANT}},     \
        .outputs = {{"y", PORT_INDEX}},                                                            \
        .parameters = {DIMENSION_PARAMETER(-1), KEEPDIM_PARAMETER}, .infer = peak_infer,           \
        .prepare = peak_prepare, .forward = peak_forward, .variant = (is_smallest))

Status peak_infer(Call *call);
Status peak_prepare(Call *call);
void peak_forward(Lane *lane, const Call *call);

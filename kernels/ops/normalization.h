// What softmax and log_softmax share.
#pragma once

#include "kernels/ops/activation.h"

#define NORMALIZATION(op, text, launch)                                                            \
    ROW(op, .summary = (text), .inputs = {ACTIVATION_INPUT}, .outputs = {ACTIVATION_OUTPUT},       \
        .parameters = {DIM_PARAMETER}, .infer = normalization_infer, .forward = (launch),          \
        .backward = (launch))

Status normalization_infer(Call *call);
void normalization_launch(Lane *lane, const Call *call, bool logarithm);

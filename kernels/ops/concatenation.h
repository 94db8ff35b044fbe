// concat, one input at a time, since a program's step may have more than a call holds.
#pragma once

#include "kernels/ops/building.h"

// Lengthens the call's output by input number `position`. The call's own first input is x0.
Status concatenation_extend(Call *call, size_t position, const Tensor *input);
// Copies an input to where `*offset` says along the dimension, and moves that on.
void concatenation_place(Lane *lane, const Call *call, const Tensor *input, size_t *offset);

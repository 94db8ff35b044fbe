// What cross_entropy and nll_loss share: their inputs, and the parameters that they begin with.
#pragma once

#include "kernels/ops/loss.h"

enum { CLASS_WEIGHT = Y_TRUE + 1 };
enum { IGNORE_INDEX = FIRST_PARAMETER, CLASSIFICATION_PARAMETER_COUNT };

// clang-format off
#define CLASSIFICATION_INPUTS(...)                                                                 \
    {"y_pred", GRADIENT("grad_y_pred")}, {"y_true", __VA_ARGS__},                                  \
    {"weight", .rank = 1, .optional = true}
// clang-format on

#define CLASSIFICATION_PARAMETERS                                                                  \
    REDUCTION_PARAMETER, INTEGER_PARAMETER("ignore_index", -100, -LARGEST_INTEGER, LARGEST_INTEGER)

#ifdef OP_ROW
Status classification_infer(Call *call);
Status classification_prepare(Call *call);
// The call as nll_loss means it.
ClassLoss classification_loss(const Call *call);
#endif

#include "kernels/ops/normalization.h"

static void launch(Lane *lane, const Call *call) {
    normalization_launch(lane, call, true);
}

NORMALIZATION(log_softmax, "ln(softmax(x))", launch);

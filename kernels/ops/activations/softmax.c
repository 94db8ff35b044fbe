#include "kernels/ops/normalization.h"

static void launch(Lane *lane, const Call *call) {
    normalization_launch(lane, call, false);
}

NORMALIZATION(softmax, "exp(x) over its sum along dim", launch);

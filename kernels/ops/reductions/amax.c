#include "kernels/ops/reduction.h"

EXTREME(amax, "The largest of all of x, or along dim", false);

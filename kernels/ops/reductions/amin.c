#include "kernels/ops/reduction.h"

EXTREME(amin, "The smallest of all of x, or along dim", true);

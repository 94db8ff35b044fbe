#include "kernels/ops/peak.h"

PEAK(argmax, "The first position of the largest element along dim", false);

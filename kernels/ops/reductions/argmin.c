#include "kernels/ops/peak.h"

PEAK(argmin, "The first position of the smallest element along dim", true);

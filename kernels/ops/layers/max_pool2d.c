#include "kernels/ops/sliding.h"

POOL_ROW(max_pool2d, "The largest in each window of x [N,C,H,W]", POOL_LARGEST,
         PAIR_PARAMETER("dilation", PAIR(1, 1), 1), FLAG_PARAMETER("ceil_mode", false));

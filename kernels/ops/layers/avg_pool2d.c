#include "kernels/ops/sliding.h"

POOL_ROW(avg_pool2d, "The mean of each window of x [N,C,H,W]", POOL_MEAN,
         FLAG_PARAMETER("ceil_mode", false), FLAG_PARAMETER("count_include_pad", true));

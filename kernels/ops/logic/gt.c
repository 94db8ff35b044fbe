#include "kernels/ops/arithmetic.h"

COMPARISON(gt, "a > b", ORDER_GREATER);

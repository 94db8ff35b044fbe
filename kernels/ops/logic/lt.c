#include "kernels/ops/arithmetic.h"

COMPARISON(lt, "a < b", ORDER_LESS);

#include "kernels/ops/arithmetic.h"

PREDICATE_ROW(isnan, "Whether x is NaN", comparison_forward, ORDER_NONE,
              TESTED_INPUT("x", PORT_ANY));

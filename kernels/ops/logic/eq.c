#include "kernels/ops/arithmetic.h"

COMPARISON(eq, "a == b", ORDER_EQUAL);

#include "kernels/ops/arithmetic.h"

COMPARISON(ge, "a >= b", ORDER_GREATER | ORDER_EQUAL);

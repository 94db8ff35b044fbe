#include "kernels/ops/arithmetic.h"

COMPARISON(le, "a <= b", ORDER_LESS | ORDER_EQUAL);

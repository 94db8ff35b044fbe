#include "kernels/ops/arithmetic.h"

COMPARISON(ne, "a != b", ORDER_LESS | ORDER_GREATER | ORDER_NONE);

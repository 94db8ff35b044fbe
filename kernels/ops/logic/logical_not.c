#include "kernels/ops/arithmetic.h"

PREDICATE_ROW(logical_not, "Whether x is zero", logic_forward, NEITHER_TRUE,
              TESTED_INPUT("x", PORT_FLAGS));

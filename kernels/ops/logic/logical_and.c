#include "kernels/ops/arithmetic.h"

PREDICATE_ROW(logical_and, "Whether neither a nor b is zero", logic_forward, BOTH_TRUE,
              TESTED_INPUT("a", PORT_FLAGS), TESTED_INPUT("b", PORT_FLAGS));

#include "kernels/ops/arithmetic.h"

PREDICATE_ROW(logical_or, "Whether a or b is not zero", logic_forward, ONE_TRUE | BOTH_TRUE,
              TESTED_INPUT("a", PORT_FLAGS), TESTED_INPUT("b", PORT_FLAGS));

// How a gradient passes back through each operator of the op table.
#pragma once

#include "daemon/graph/operator.h"

// For an operator whose row has a backward function.
void gradient_rules_assign(Operator *op);

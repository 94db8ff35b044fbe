// How a gradient passes back through each operator of the op table: by its row's backward function
// if it has one, and otherwise by its rule in derivatives.c or through its parts.
#pragma once

#include "daemon/graph/operator.h"

// For an operator whose row has a gradient.
void gradient_rules_assign(Operator *op);

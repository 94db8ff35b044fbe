#pragma once

#include "daemon/graph/operator.h"

// Each step goes through all the nodes before it, and may multiply them.
enum { MAX_GRADIENTS_STEPS = 256, MAX_NODES_BEFORE_GRADIENTS = 1 << 16 };

// A program's `gradients` step: `loss` and x0, x1 and so on, to y0, y1 and so on.
extern const Operator gradients_operator;

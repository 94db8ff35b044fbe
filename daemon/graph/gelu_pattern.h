// Recognises GELU among a graph's nodes: as one, around erf, or around tanh.
#pragma once

#include "daemon/graph/uses.h"

// If `x` is only read to take its GELU, and that only to be cast to x's own half type: that cast.
const Node *gelu_pattern_find(const Uses *uses, ValueId x);

#pragma once

#include "daemon/graph/operator.h"

// The op's gradients in terms of other ops, or NULL.
const Rule *rule_for(const Op *op);

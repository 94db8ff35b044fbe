// The operator of the one node that runs a network.
#pragma once

#include "daemon/graph/operator.h"

// It works only as the copy in a Blueprint.
extern const Operator model_operator;

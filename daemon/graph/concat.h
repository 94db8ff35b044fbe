#pragma once

#include "daemon/graph/operator.h"

// Gives concat's operator rules that hold for more inputs than its row has ports.
void concat_take_any_number(Operator *op);

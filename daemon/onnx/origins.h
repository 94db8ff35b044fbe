// What errors and profiles call a file's nodes.
#pragma once

#include "daemon/onnx/wiring.h"

// Gives each node its origin, as in `node "n" (Gather by "input_ids")`. One that takes indices
// names the input that they follow from, since only a kernel finds one that is out of range.
Status describe_nodes(Blueprint *blueprint, const Wiring *wiring);

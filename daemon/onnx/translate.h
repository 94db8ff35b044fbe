#pragma once

#include "daemon/onnx/blueprint.h"

// Emits the ops that stand for the network's node, and gives its outputs their types. `types` are
// those of the node's inputs, with no symbols.
Status translate(const Blueprint *blueprint, Graph *graph, const Node *node,
                 const ValueType *types);

// Sorts a file's initializers and Constant nodes into weights, large constants and literals.
#pragma once

#include "daemon/onnx/wiring.h"

// Gives the blueprint its literals, and its inputs and tensors with their wires.
Status collect_tensors(Blueprint *blueprint, const OnnxFile *file, const Wiring *wiring);

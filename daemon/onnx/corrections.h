// The nodes that an adapter adds to its base's, while those are translated.
//
// A product gains a term that goes through A and B, so no adapter needs a matrix of its own. That
// is added only after the bias and the next Reshape. The passes then find the base's layers as they
// are without it, and so come to the same prepared tensors.
#pragma once

#include "daemon/onnx/step.h"

// For a correction whose read's last node is the step's. `values` are the draft's, by wire. Each
// returns what takes the place of the matrix that the step reads, or of its result.
ValueId correct_input(Builder *b, const Step *s, const Correction *correction,
                      const ValueId *values);
ValueId correct_result(Builder *b, const Step *s, const Correction *correction,
                       const ValueId *values);

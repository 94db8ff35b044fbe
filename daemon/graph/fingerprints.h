// Hashes of what values hold, by which two graphs can be seen to compute the same. A node that
// moves no element, as many do where a length is 1, leaves the hash as it is.
#pragma once

#include "daemon/graph/operator.h"

// Gives each value that a node reads or writes a hash of how it is made, leaving out the node's
// inputs and all that the shapes already say.
Status graph_label(const Graph *graph, uint64_t *labels);

// `shapes` stand in for the values' own. All three arrays are by value.
void graph_fingerprint(const Graph *graph, const uint64_t *labels, const Shape *shapes,
                       uint64_t *fingerprints);

// The nodes that passes emit for their own needs. Each function makes the value that it returns.
#pragma once

#include "daemon/graph/graph.h"

// Every element is 1.
Status emit_ones(Graph *graph, const char *origin, const ValueType *type, ValueId *ones);
// Any number of floats of one type, added from first to last.
Status emit_sum(Graph *graph, const char *origin, const ValueId *terms, size_t count, ValueId *sum);
// The same elements in the shape of `like`, which is not read.
Status emit_view(Graph *graph, const char *origin, ValueId x, ValueId like, ValueId *view);

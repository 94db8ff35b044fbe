// The nodes that passes emit for their own needs. Their types are known, and are not checked.
#pragma once

#include "daemon/graph/operator.h"

// Every element is 1.
Status emit_ones(Graph *graph, const char *origin, const ValueType *type, ValueId *ones);
// The same elements in that shape.
Status emit_view(Graph *graph, const char *origin, ValueId x, const Shape *shape, ValueId *view);
// The same for a value that has its type already, and that no node writes yet.
Status emit_alias(Graph *graph, const char *origin, ValueId x, ValueId alias);

// The gradient rule of any node that is a view.
Status through_view(Graph *graph, const Pullback *pullback);
// Makes the one output of the node at that position a view of x instead.
Status replace_by_alias(Graph *graph, size_t position, ValueId x);

// Values of one element that are known when a plan is made: floats and flags.
#pragma once

#include "daemon/graph/operator.h"

// False unless it is such a literal, and a valid one.
bool literal_number(const Graph *graph, ValueId id, double *number);
// Adds one. The type has one element.
Status graph_add_constant(Graph *graph, const char *origin, ValueType type, double number,
                          ValueId *id);
// Runs an elementwise node or a cast that has one output, of one element, and only such literals
// for inputs. False for any other.
bool node_number(const Graph *graph, const Node *node, double *number);

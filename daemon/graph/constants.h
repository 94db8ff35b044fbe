// Values that are known when a plan is made. A number is a float or a flag of one element.
#pragma once

#include "daemon/graph/operator.h"

// False unless it is such a literal, and a valid one.
bool literal_number(const Graph *graph, ValueId id, double *number);
// The same for one of an integer type.
bool literal_integer(const Graph *graph, ValueId id, int64_t *number);
// Writes any literal's elements to `to`, or for NULL only checks that they fit its type.
Status graph_read_literal(const Graph *graph, ValueId id, char *to);
Status graph_check_literals(const Graph *graph);
// Adds a number. The type has one element.
Status graph_add_constant(Graph *graph, const char *origin, ValueType type, double number,
                          ValueId *id);
// Adds a literal of any type and size, with a copy of its bytes.
Status graph_add_data(Graph *graph, const char *origin, ValueType type, const void *data,
                      ValueId *id);
// Copies those bytes again, for a graph that has taken its literals from another.
Status graph_adopt_data(Graph *graph);
// Runs an elementwise node or a cast that has one output, of one element, and only such literals
// for inputs. False for any other.
bool node_number(const Graph *graph, const Node *node, double *number);

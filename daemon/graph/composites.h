// The ops that have no kernel, and are made of others.
#pragma once

#include "daemon/graph/operator.h"

Status lower_composite(Graph *graph, const Node *node);

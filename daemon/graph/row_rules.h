// The rules of the operators that come from the op table. They turn a node into a kernel call.
#pragma once

#include "daemon/graph/operator.h"

// The node as a checked call, whose tensors have no memory. The back end may be NULL.
Status row_call(Call *call, const Graph *graph, const Node *node, const Backend *backend);
// The same, unchecked and so with no outputs.
void row_describe(Call *call, const Graph *graph, const Node *node, const Backend *backend);

Status row_infer(Graph *graph, const Node *node);
bool row_is_view(const Graph *graph, const Node *node);
Status row_prepare(const Graph *graph, const Node *node, const Backend *backend, size_t *bytes);
void row_launch(const Launch *launch, const Node *node);

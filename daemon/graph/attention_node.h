// The nodes that run attention's kernels.
#pragma once

#include "daemon/graph/strides.h"
#include "kernels/attention.h"

enum { QUERY_STACK, KEY_STACK, VALUE_STACK, VISIBLE_STACK, BIAS_STACK, RESULT_STACK, STACK_COUNT };
enum { OPERAND_COUNT = VISIBLE_STACK }; // those that have gradients

// `sizes` has all but its stacks. A mask that is absent has NO_VALUE for its base. With `backward`,
// the node can be differentiated, and each operand must be the whole of its base.
Status emit_attention(Graph *graph, const Node *origins, const Attention *sizes,
                      const Strided stacks[STACK_COUNT]);
// 0 for any other node.
double attention_multiply_adds(const Graph *graph, const Node *node);

// Proves that a graph treats rows apart: that with some of its inputs joined along dimension 0 from
// several calls, its outputs are those calls' outputs, joined likewise.
//
// It follows the rows' dimension through the nodes as the user wrote them, by axis_rules.h. An op
// with no rule is refused. A length that cannot be decided passes, so this only serves to refuse a
// program early: batches rely on join_proof.h.
#pragma once

#include "daemon/graph/graph.h"

typedef struct {
    const Graph *source;
    const Graph *typed;   // a specialization of it, for the values' types
    const size_t *inputs; // those that are joined, by their places in `typed`
    size_t input_count;
    const ValueId *outputs;
    size_t output_count;
} Independence;

// The error names the step that it cannot get past.
Status graph_prove_independence(const Independence *claim);

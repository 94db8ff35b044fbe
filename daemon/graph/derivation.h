// Applies an op's rule, which gives its gradients in terms of other ops. Those can be
// differentiated in turn, and fused with their neighbours.
#pragma once

#include "daemon/graph/builder.h"

// One use of a rule. Its values are emitted when they are first asked for.
typedef struct {
    Builder builder;
    const Pullback *pullback;
    Call call;   // the node's types and parameters
    bool widens; // half types are taken to FP32
    ValueId inputs[MAX_INPUTS];
    ValueId outputs[MAX_OUTPUTS];
    ValueId upstream[MAX_OUTPUTS];
} Derivation;

// A gradient may be as wide as the inputs broadcast, and of any float type: it is summed and cast
// to its input's.
struct Rule {
    const char *op;
    // By input. They name inputs and parameters, `y` for the output, and `g` for the gradient by
    // it.
    const char *formulas[MAX_INPUTS];
    ValueId (*function)(Derivation *derivation, size_t input); // for inputs that have no formula
    bool rounds_once;                                          // so half types need not be widened
    // In place of all that, for an op with a backward function: it is linear in its first input.
    bool is_linear;
};

// What a rule's function works with. Each is NO_VALUE if the node has none.
ValueId input_of(Derivation *derivation, size_t input);
ValueId output_of(Derivation *derivation, size_t output);
ValueId upstream_of(Derivation *derivation, size_t output);
ValueId formula_of(Derivation *derivation, const char *formula);

// The node's outputs may be NO_VALUE. They are computed if the rule reads them.
Status through_rule(Graph *graph, const Pullback *pullback);

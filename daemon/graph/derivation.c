#include "daemon/graph/derivation.h"

#include "daemon/graph/expression.h"
#include "daemon/graph/row_rules.h"

#include <math.h>
#include <string.h>

static ValueId fetch(Derivation *derivation, ValueId *fetched, ValueId stored) {
    if (*fetched == NO_VALUE && graph_has(derivation->builder.graph, stored))
        *fetched = derivation->widens ? widen(&derivation->builder, stored) : stored;
    return *fetched;
}

ValueId input_of(Derivation *derivation, size_t input) {
    return fetch(derivation, &derivation->inputs[input], derivation->pullback->node->inputs[input]);
}

ValueId upstream_of(Derivation *derivation, size_t output) {
    return fetch(derivation, &derivation->upstream[output], derivation->pullback->upstream[output]);
}

// An output of a half type has been rounded, so a rule that widens computes it again.
ValueId output_of(Derivation *derivation, size_t output) {
    const Node *node = derivation->pullback->node;
    if (!derivation->widens && node->outputs[output] != NO_VALUE) return node->outputs[output];
    if (derivation->outputs[output] == NO_VALUE) {
        for (size_t i = 0; i < node->input_count; i++) input_of(derivation, i);
        build_again(&derivation->builder, node, derivation->inputs, derivation->outputs);
    }
    return derivation->outputs[output];
}

static Datatype working_datatype(const Derivation *derivation) {
    return derivation->widens ? DATATYPE_FP32 : derivation->call.outputs[0].datatype;
}

static ValueId look_up(void *context, const char *name) {
    Derivation *derivation = context;
    Builder *builder = &derivation->builder;
    const Port *ports = derivation->call.op->inputs;
    if (strcmp(name, "g") == 0) return upstream_of(derivation, 0);
    if (strcmp(name, "y") == 0) return output_of(derivation, 0);
    for (size_t i = 0; ports[i].name; i++)
        if (strcmp(name, ports[i].name) == 0 && tensor_is_present(&derivation->call.inputs[i]))
            return input_of(derivation, i);
    const double number = parameter_named(&derivation->call, name);
    if (isnan(number)) builder->status = fail(STATUS_INTERNAL, "a formula names \"%s\"", name);
    return constant(builder, number, working_datatype(derivation));
}

ValueId formula_of(Derivation *derivation, const char *formula) {
    const Scope scope = {&derivation->builder, working_datatype(derivation), look_up, derivation};
    return evaluate(&scope, formula);
}

// Some losses of half types have outputs in FP32.
static bool has_half_type(const Call *call) {
    return datatype_is_half(call->outputs[0].datatype) ||
           (call->op->is_loss && datatype_is_half(call->inputs[0].datatype));
}

Status through_rule(Graph *graph, const Pullback *pullback) {
    const Node *node = pullback->node;
    const Rule *rule = node->op->rule;
    Derivation derivation = {{graph, node->origin}, pullback};
    Builder *builder = &derivation.builder;
    TRY(row_call(&derivation.call, graph, node, NULL));
    derivation.widens = !rule->rounds_once && has_half_type(&derivation.call);
    for (size_t i = 0; i < MAX_INPUTS; i++) derivation.inputs[i] = NO_VALUE;
    for (size_t i = 0; i < MAX_OUTPUTS; i++)
        derivation.outputs[i] = derivation.upstream[i] = NO_VALUE;

    for (size_t i = 0; i < node->input_count; i++) {
        if (!pullback->wanted[i]) continue;
        const Tensor *input = &derivation.call.inputs[i];
        const ValueId gradient = rule->formulas[i] ? formula_of(&derivation, rule->formulas[i])
                                                   : rule->function(&derivation, i);
        pullback->gradients[i] =
            cast(builder, sum_to(builder, gradient, input->shape), input->datatype);
    }
    return builder->status;
}

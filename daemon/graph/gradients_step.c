#include "daemon/graph/gradients_step.h"

#include "daemon/graph/gradients.h"
#include "daemon/graph/primitives.h"

#include <stdlib.h>

enum { LOSS, FIRST_VARIABLE };

static Status infer(Graph *graph, const Node *node) {
    if (node->inputs[LOSS] == NO_VALUE)
        return fail(STATUS_MISSING_INPUT, "input \"loss\" is missing");
    TRY(check_is_loss(graph, node->inputs[LOSS]));
    for (size_t i = 0; i < node->output_count; i++) {
        const ValueType *type = graph_type(graph, node->inputs[FIRST_VARIABLE + i]);
        if (!type_is_present(type))
            return fail(STATUS_MISSING_INPUT, "input \"x%zu\" is missing", i);
        if (!datatype_is_float(type->datatype))
            return fail(STATUS_BAD_DATATYPE, "input \"x%zu\" is %s, and only floats have gradients",
                        i, datatype_name(type->datatype));
        graph->values[node->outputs[i]].type = *type;
    }
    return STATUS_OK;
}

static Status emit_gradients(Graph *graph, const Node *node, ValueId *gradients) {
    ValueId ones = NO_VALUE;
    TRY(emit_ones(graph, node->origin, graph_type(graph, node->inputs[LOSS]), &ones));
    TRY(graph_sweep(graph, &(Sweep){{0},
                                    node->origin,
                                    &node->inputs[LOSS],
                                    &ones,
                                    1,
                                    &node->inputs[FIRST_VARIABLE],
                                    gradients,
                                    node->output_count}));
    for (size_t i = 0; i < node->output_count; i++) {
        if (gradients[i] == NO_VALUE)
            return fail(STATUS_BAD_PROGRAM, "the loss \"%s\" does not depend on input \"x%zu\"",
                        graph->values[node->inputs[LOSS]].name, i);
        TRY(emit_alias(graph, node->origin, gradients[i], node->outputs[i]));
    }
    return STATUS_OK;
}

static Status lower(Graph *graph, const Node *node) {
    if (graph->node_count > MAX_NODES_BEFORE_GRADIENTS)
        return fail(STATUS_TOO_LARGE,
                    "the steps before it and their gradients make over %d operations",
                    MAX_NODES_BEFORE_GRADIENTS);
    ValueId *gradients = calloc(node->output_count, sizeof *gradients);
    const Status status =
        gradients ? emit_gradients(graph, node, gradients) : fail_out_of_host_memory();
    free(gradients);
    return status;
}

static const Parameter no_parameters[] = {NO_PARAMETERS};

const Operator gradients_operator = {"gradients",
                                     {{{{"loss"}}, {{"x0"}}}, 2, .is_numbered = true},
                                     {{{{"y0"}, ROLE_OUTPUT}}, 1, .is_numbered = true},
                                     no_parameters,
                                     .infer = infer,
                                     .lower = lower};

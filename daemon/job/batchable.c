#include "daemon/job/batchable.h"

#include "daemon/graph/independence.h"

#include <stdlib.h>

static Status check_changes_nothing(const Function *function) {
    const Inference *defaults = &function->signature.defaults;
    const Graph *graph = &function->graph;
    if (function->minimization_count > 0)
        return status_at(fail(STATUS_BAD_PROGRAM, "it changes state"),
                         function->minimizations[0].origin);
    if (function->generators.count > 0)
        return status_at(fail(STATUS_BAD_PROGRAM, "it changes the state of its generator"),
                         graph->values[graph->inputs[function->generators.items[0].input]].origin);
    if (defaults->store_count > 0)
        return fail(STATUS_BAD_PROGRAM, "parameter \"store.%.255s\" changes state",
                    defaults->stores[0].output);
    return STATUS_OK;
}

Status batchable_check_function(const Function *function) {
    const Inference *defaults = &function->signature.defaults;
    TRY(check_changes_nothing(function));
    size_t declared = 0;
    for (size_t i = 0; i < defaults->input_count; i++) {
        const RequestInput *input = &defaults->inputs[i];
        if (input->source != SOURCE_DECLARED) continue;
        declared++;
        if (input->type.shape.rank == 0 || input->type.shape.dims[0] != FREE_DIMENSION)
            return fail(STATUS_BAD_PROGRAM,
                        "input \"%.255s\" has shape %s, and dimension 0 must be -1, for the rows",
                        input->name, shape_text(&input->type.shape).text);
    }
    return declared > 0 ? STATUS_OK : fail(STATUS_BAD_PROGRAM, "it declares no input to join");
}

// Until the program is stored, a declaration stands in for a call's data.
static bool is_declared(const Input *input) {
    return input->declaration || (input->given && input->given->source == SOURCE_DECLARED);
}

static Status prove(const Binding *binding, Symbols *symbols, size_t *inputs, ValueId *outputs,
                    Graph *typed) {
    if (!inputs || !outputs) return fail_out_of_host_memory();
    Independence claim = {&binding->function->graph, typed, inputs, .outputs = outputs};
    for (size_t i = 0; i < binding->input_count; i++)
        if (is_declared(&binding->inputs[i])) inputs[claim.input_count++] = i;
    for (size_t i = 0; i < binding->output_count; i++)
        outputs[claim.output_count++] = binding->outputs[i].value;
    TRY(graph_specialize(typed, claim.source,
                         &(Specialization){binding->specs, binding->input_count, outputs,
                                           claim.output_count, symbols}));
    return graph_prove_independence(&claim);
}

Status batchable_check_rows(const Binding *binding, Symbols *symbols) {
    size_t *inputs = calloc(binding->input_count + 1, sizeof *inputs);
    ValueId *outputs = calloc(binding->output_count + 1, sizeof *outputs);
    Graph typed = {0};
    const Status status = prove(binding, symbols, inputs, outputs, &typed);
    graph_free(&typed);
    free(inputs);
    free(outputs);
    return status;
}

#include "daemon/job/batchable.h"

#include "daemon/graph/independence.h"
#include "daemon/runtime/proof_cache.h"
#include "protocol/array.h"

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

static size_t declaration_of(const Binding *binding, const Input *input) {
    return (size_t)(input->declaration
                        ? input->declaration - binding->function->signature.defaults.inputs
                        : input->given - binding->request->inputs);
}

// Any other output is an input, and passed on as it is.
static size_t list_computed_outputs(const Function *function, ValueId *outputs) {
    size_t count = 0;
    for (size_t i = 0, value = 0; i < function->signature.output_count; i++)
        if (names_get(&function->outputs, function->signature.outputs[i].name, &value))
            outputs[count++] = (ValueId)value;
    return count;
}

static Status survey_with(const Binding *binding, InputSpec *specs, JoinedInput *joined,
                          ValueId *outputs) {
    if (!specs || !joined || !outputs) return fail_out_of_host_memory();
    Function *function = (Function *)binding->function;
    Subject subject = {&function->graph, specs, binding->input_count, joined,
                       .outputs = {outputs, list_computed_outputs(function, outputs)}};
    for (size_t i = 0; i < binding->input_count; i++) {
        if (!is_declared(&binding->inputs[i])) continue;
        const size_t declaration = declaration_of(binding, &binding->inputs[i]);
        specs[i].type = function->signature.defaults.inputs[declaration].type;
        joined[declaration].input = i;
        subject.joined_count++;
    }
    JoinSurvey *survey = NULL;
    TRY(survey_take(&subject, &survey));
    if (!atomic_compare_exchange_strong(&function->survey, &(JoinSurvey *){NULL}, survey))
        free(survey);
    return STATUS_OK;
}

Status batchable_survey(const Binding *binding) {
    if (binding->function->survey) return STATUS_OK;
    InputSpec *specs = array_copy(binding->specs, binding->input_count, sizeof *specs);
    JoinedInput *joined = calloc(binding->input_count + 1, sizeof *joined);
    ValueId *outputs = calloc(binding->function->signature.output_count + 1, sizeof *outputs);
    const Status status = survey_with(binding, specs, joined, outputs);
    free(specs);
    free(joined);
    free(outputs);
    return status;
}

static Status acquire(const Binding *binding, JoinedInput *joined, Opening *openings,
                      CacheEntry **proof) {
    const Function *function = binding->function;
    const JoinSurvey *survey = function->survey;
    const size_t count = binding->request->input_count;
    for (size_t i = 0; i < count; i++) {
        joined[i] = (JoinedInput){binding->fed[i], openings ? survey->inputs[i].length_axis : 0};
        if (openings) openings[i] = survey->inputs[i].opening;
        size_t *dims = binding->specs[binding->fed[i]].type.shape.dims;
        dims[0] = dims[joined[i].length_axis] = FREE_DIMENSION;
    }
    const PlanRequest request = {&function->graph,     function->serial, binding->specs,
                                 binding->input_count, binding->outputs, binding->output_count};
    const Status status =
        proof_acquire(&binding->claims.tenant->cache, &request, joined, count, openings, proof);
    for (size_t i = 0; i < count; i++)
        binding->specs[binding->fed[i]].type = binding->request->inputs[i].type;
    return status;
}

Status batchable_prove(const Binding *binding, bool with_lengths, CacheEntry **proof) {
    const size_t count = binding->request->input_count;
    JoinedInput *joined = calloc(count, sizeof *joined);
    Opening *openings = with_lengths ? calloc(count, sizeof *openings) : NULL;
    const Status status = joined && (openings || !with_lengths)
                              ? acquire(binding, joined, openings, proof)
                              : fail_out_of_host_memory();
    free(joined);
    free(openings);
    return status;
}

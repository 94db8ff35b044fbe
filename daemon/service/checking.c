#include "daemon/service/checking.h"

#include "daemon/graph/constants.h"
#include "daemon/graph/specialize.h"

#include <stdlib.h>

static void describe_tensors(const Function *function, const ModelUse *use, InputSpec *specs) {
    const size_t first = model_use_first_tensor(use);
    for (size_t i = 0; i < use->network->tensor_count; i++) {
        const NetworkTensor *tensor = &use->network->tensors[i];
        size_t input = use->first_input + i - first;
        if (i >= first ||
            names_get(&function->inputs, weight_name(use->model, tensor->name).text, &input))
            specs[input] = (InputSpec){tensor->name, tensor->type, .same_as = input};
    }
}

static Status describe_inputs(const Function *function, Symbols *symbols, InputSpec *specs) {
    const Inference *given = &function->signature.defaults;
    for (const RequestInput *input = given->inputs; input < given->inputs + given->input_count;
         input++) {
        size_t index = 0;
        if (input->source != SOURCE_DECLARED || !names_get(&function->inputs, input->name, &index))
            continue;
        specs[index] = (InputSpec){input->name, input->type, .same_as = index};
        Shape *shape = &specs[index].type.shape;
        for (size_t *dim = shape->dims; dim < shape->dims + shape->rank; dim++)
            if (*dim == FREE_DIMENSION) *dim = dim_new_symbol(symbols);
    }
    for (size_t i = 0; i < function->use_count; i++)
        describe_tensors(function, &function->uses[i], specs);
    for (size_t i = 0; i < function->graph.input_count; i++) {
        const Value *input = &function->graph.values[function->graph.inputs[i]];
        if (!specs[i].name)
            return status_at(fail(STATUS_BAD_PROGRAM,
                                  "\"%s\" is no earlier step's output and no declared input",
                                  input->name),
                             input->origin);
    }
    return STATUS_OK;
}

static Status declare_loose_ends(Function *function, const Graph *typed) {
    for (size_t i = 0; i < function->loose_end_count; i++) {
        Value value = typed->values[function->loose_ends[i]];
        if (!type_is_present(&value.type)) continue;
        shape_resolve(typed->symbols, &value.type.shape);
        TRY(function_declare_output(function, value.name, &value.type));
    }
    return STATUS_OK;
}

Status definition_check(Function *function) {
    const Graph *graph = &function->graph;
    InputSpec *specs = calloc(graph->input_count + 1, sizeof *specs);
    if (!specs) return fail_out_of_host_memory();
    Symbols symbols = {0};
    Graph typed = {0};
    const Specialization specialization = {specs, graph->input_count, function->loose_ends,
                                           function->loose_end_count, &symbols};
    Status status = describe_inputs(function, &symbols, specs);
    if (status == STATUS_OK) status = graph_specialize(&typed, graph, &specialization);
    if (status == STATUS_OK) status = graph_check_literals(&typed);
    if (status == STATUS_OK) status = declare_loose_ends(function, &typed);
    if (symbols.has_failed) status = fail_out_of_host_memory();
    graph_free(&typed);
    symbols_free(&symbols);
    free(specs);
    return status;
}

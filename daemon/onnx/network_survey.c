#include "daemon/onnx/network_survey.h"

#include <stdlib.h>

static Status survey_with(const Network *network, Graph *graph, InputSpec *specs,
                          JoinedInput *joined, ValueId *outputs, JoinSurvey **survey) {
    if (!specs || !joined || !outputs) return fail_out_of_host_memory();
    const size_t count = network->input_count;
    for (size_t i = 0; i < count + network->tensor_count; i++) {
        specs[i] = i < count ? (InputSpec){network->inputs[i].name, network->inputs[i].type}
                             : (InputSpec){network->tensors[i - count].name,
                                           network->tensors[i - count].type};
        specs[i].same_as = i;
        if (i < count) joined[i].input = i;
        ValueId id = NO_VALUE;
        TRY(graph_add_input(graph, specs[i].name, NULL, &id));
    }
    for (size_t i = 0; i < network->output_count; i++)
        TRY(graph_add_value(graph, network->outputs[i].name, &outputs[i]));
    TRY(graph_add_node(graph, &(Node){network->op, NULL, graph->inputs, graph->input_count, outputs,
                                      network->output_count}));
    return survey_take(
        &(Subject){
            graph, specs, graph->input_count, joined, count, {outputs, network->output_count}},
        survey);
}

Status network_survey(const Network *network, JoinSurvey **survey) {
    Graph graph = {0};
    InputSpec *specs = calloc(network->input_count + network->tensor_count + 1, sizeof *specs);
    JoinedInput *joined = calloc(network->input_count + 1, sizeof *joined);
    ValueId *outputs = calloc(network->output_count + 1, sizeof *outputs);
    const Status status = survey_with(network, &graph, specs, joined, outputs, survey);
    graph_free(&graph);
    free(specs);
    free(joined);
    free(outputs);
    return status;
}

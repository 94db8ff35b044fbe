#include "tests/unit/graphs.h"

#include "daemon/runtime/execute.h"
#include "tests/unit/device.h"

#include <string.h>

ValueId add_input(Graph *graph, const char *name) {
    ValueId id = NO_VALUE;
    assert_ok(graph_add_input(graph, name, NULL, &id));
    return id;
}

static ValueId add_node(Graph *graph, const char *name, ValueId a, ValueId b,
                        const Attribute *attribute) {
    const Operator *op = operator_find(name);
    ValueId inputs[MAX_PORTS] = {a, b};
    ValueId outputs[MAX_PORTS] = {0};
    for (size_t i = 2; i < MAX_PORTS; i++) inputs[i] = NO_VALUE;
    for (size_t i = 0; i < op->outputs.count; i++)
        assert_ok(graph_add_value(graph, op->outputs.items[i].port.name, &outputs[i]));
    assert_ok(graph_add_node(graph, &(Node){op, op->name, inputs, op->inputs.count, outputs,
                                            op->outputs.count, attribute, attribute != NULL}));
    return outputs[0];
}

ValueId add_binary(Graph *graph, const char *op, ValueId a, ValueId b) {
    return add_node(graph, op, a, b, NULL);
}

ValueId add_unary(Graph *graph, const char *op, ValueId x) {
    return add_node(graph, op, x, NO_VALUE, NULL);
}

ValueId add_reshape(Graph *graph, ValueId x, const char *pattern) {
    Attribute shape = {0, PARAMETER_SHAPE};
    assert_ok(pattern_parse(pattern, &shape.shape));
    return add_node(graph, "reshape", x, NO_VALUE, &shape);
}

size_t count_nodes(const Graph *graph, const char *op) {
    size_t count = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        count += strcmp(graph->nodes[i].op->name, op) == 0;
    return count;
}

Plan *make_plan(const Graph *graph, InputSpec *inputs, const Output *outputs, size_t output_count,
                const Objective *objective) {
    for (size_t i = 0; i < graph->input_count; i++) inputs[i].same_as = i;
    const PlanRequest request = {graph,        1,        inputs, graph->input_count, outputs,
                                 output_count, objective};
    Plan *plan = NULL;
    assert_ok(plan_create(&request, device.backend, &plan));
    assert_ok(plan_load_literals(plan));
    return plan;
}

double **run_plan(Plan *plan, const Tensor *inputs) {
    const Layout *layout = &plan->layout;
    char **bases = (char **)host_array(plan_base_count(plan), sizeof *bases);
    bases[BASE_ARENA] = scratch_memory(max_size(layout->arena_bytes, 1));
    bases[BASE_STAGING] = scratch_memory(max_size(layout->staging_bytes, 1));
    for (size_t i = 0; i < plan->graph.input_count; i++)
        bases[FIRST_INPUT_BASE + i] = inputs[i].data;
    for (size_t i = 0; i < layout->buffer_count; i++)
        bases[layout->first_buffer_base + i] = scratch_memory(layout->buffer_sizes[i]);
    plan_queue(plan, device.lane, bases);
    assert_int_equal(finish_work(), NO_FAULT);
    double **values = (double **)host_array(plan->output_count, sizeof *values);
    for (size_t i = 0; i < plan->output_count; i++) {
        const Tensor output = plan_output(plan, bases, i);
        values[i] = download(&output);
    }
    return values;
}

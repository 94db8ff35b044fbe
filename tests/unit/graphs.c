#include "tests/unit/graphs.h"

#include "daemon/runtime/execute.h"
#include "tests/unit/call.h"

#include <stdio.h>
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

void name_views(Graph *graph) {
    for (Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (strcmp(node->op->name, "view") != 0) continue;
        Attribute shape;
        attribute_set(&shape, 0, PARAMETER_SHAPE, 0);
        shape.shape = graph_type(graph, node->outputs[0])->shape;
        node->op = operator_find("reshape");
        node->attributes = pool_copy(&graph->pool, &shape, sizeof shape);
        node->attribute_count = 1;
    }
}

size_t count_nodes(const Graph *graph, const char *op) {
    size_t count = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        count += strcmp(graph->nodes[i].op->name, op) == 0;
    return count;
}

PlanRequest plan_request(const Graph *graph, InputSpec *inputs, const Output *outputs,
                         size_t output_count, const Objective *objective) {
    for (size_t i = 0; i < graph->input_count; i++) inputs[i].same_as = i;
    return (PlanRequest){graph,        1,         inputs,           graph->input_count, outputs,
                         output_count, objective, objective != NULL};
}

Plan *make_plan(const Graph *graph, InputSpec *inputs, const Output *outputs, size_t output_count,
                const Objective *objective) {
    const PlanRequest request = plan_request(graph, inputs, outputs, output_count, objective);
    Plan *plan = NULL;
    assert_ok(plan_create(&request, device.backend, &plan));
    assert_ok(plan_load_literals(plan));
    assert_ok(kernel_set_make_ready(&plan->kernels));
    return plan;
}

// Returns the bases.
static char **execute(Plan *plan, const Tensor *inputs) {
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
    return bases;
}

double **run_plan(Plan *plan, const Tensor *inputs) {
    char **bases = execute(plan, inputs);
    double **values = (double **)host_array(plan->output_count, sizeof *values);
    for (size_t i = 0; i < plan->output_count; i++) {
        const Tensor output = plan_output(plan, bases, i);
        values[i] = download(&output);
    }
    return values;
}

void prepare_inputs(const Plan *plan, Tensor *inputs) {
    bool *is_wanted = host_array(plan->recipe_count + 1, sizeof *is_wanted);
    memset(is_wanted, true, plan->recipe_count);
    Plan *preparation = NULL;
    assert_ok(plan_create_preparation(plan, is_wanted, &preparation));
    char **bases = execute(preparation, inputs);
    for (size_t i = 0; i < plan->recipe_count; i++)
        inputs[preparation->graph.input_count + i] = plan_output(preparation, bases, i);
    plan_destroy(preparation);
}

static size_t list_attributes(const Call *call, Attribute *attributes) {
    size_t count = 0;
    for (int i = 0; call->op->parameters[i].name; i++) {
        const ParameterKind kind = call->op->parameters[i].kind;
        if (call->parameters[i] == call->op->parameters[i].fallback) continue;
        Attribute *attribute = &attributes[count++];
        attribute_set(attribute, i, kind, call->parameters[i]);
        if (kind == PARAMETER_SHAPE) attribute->shape = call->pattern;
        if (kind == PARAMETER_DIMENSIONS) attribute->dimensions = call->dimensions;
    }
    return count;
}

void run_call_as_graph(Call *call) {
    describe_call(call);
    char name[64];
    snprintf(name, sizeof name, "%s%s", call->op->name, call->backward ? "_grad" : "");
    const Operator *op = operator_find(name);
    Graph graph = {0};
    ValueId inputs[MAX_PORTS];
    Tensor tensors[MAX_PORTS];
    InputSpec specs[MAX_PORTS];
    for (size_t i = 0; i < op->inputs.count; i++) {
        const OperatorPort *port = &op->inputs.items[i];
        inputs[i] = add_input(&graph, port->port.name);
        tensors[i] = (port->role == ROLE_INPUT ? call->inputs : call->upstream)[port->index];
        specs[i] = (InputSpec){port->port.name,
                               {tensors[i].datatype, tensors[i].shape},
                               .is_absent = !tensor_is_present(&tensors[i])};
    }
    ValueId outputs[MAX_PORTS];
    Output kept[MAX_PORTS];
    for (size_t i = 0; i < op->outputs.count; i++) {
        assert_ok(graph_add_value(&graph, op->outputs.items[i].port.name, &outputs[i]));
        kept[i] = (Output){outputs[i], KEPT_AS_TENSOR};
    }
    Attribute attributes[MAX_PARAMETERS];
    assert_ok(graph_add_node(&graph,
                             &(Node){op, NULL, inputs, op->inputs.count, outputs, op->outputs.count,
                                     attributes, list_attributes(call, attributes)}));
    Plan *plan = make_plan(&graph, specs, kept, op->outputs.count, NULL);
    char **bases = execute(plan, tensors);
    for (size_t i = 0; i < op->outputs.count; i++) {
        const OperatorPort *port = &op->outputs.items[i];
        if (type_is_present(plan_output_type(plan, i)))
            (call->backward ? call->gradients : call->outputs)[port->index] =
                plan_output(plan, bases, i);
    }
    plan_destroy(plan);
    graph_free(&graph);
}

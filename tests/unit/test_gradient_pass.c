// Which nodes the gradient pass emits, and what they compute. Each op's own rule is held against
// PyTorch in tests/interop/test_autograd.py.
#include "tests/unit/device.h"
#include "tests/unit/graphs.h"

#include <string.h>

static Plan *plan_for_loss(const Graph *graph, InputSpec *inputs, ValueId loss) {
    return make_plan(graph, inputs, &(Output){loss}, 1, &(Objective){loss, "minimize", "opt"});
}

static void finish(Plan *plan, Graph *graph) {
    plan_destroy(plan);
    graph_free(graph);
}

TEST(a_final_loss_gives_its_gradient_in_the_same_node) {
    Graph graph = {0};
    const ValueId w = add_input(&graph, "w");
    const ValueId loss = add_binary(&graph, "mse_loss", w, add_input(&graph, "target"));
    Plan *plan = plan_for_loss(
        &graph, (InputSpec[]){{"w", FLOATS(2), .is_trained = true}, {"target", FLOATS(2)}}, loss);
    assert_int_equal(plan->graph.node_count, 1);
    assert_int_equal(plan->trained_count, 1);
    double **outputs =
        run_plan(plan, (Tensor[]){upload(DATATYPE_FP32, shape_vector(2), (double[]){1, 5}),
                                  upload(DATATYPE_FP32, shape_vector(2), (double[]){0, 2})});
    assert_true(outputs[0][0] == 5 && outputs[1][0] == 1 && outputs[1][1] == 3);
    finish(plan, &graph);
}

TEST(sums_and_reshapes_pass_a_gradient_on_without_a_kernel) {
    Graph graph = {0};
    const ValueId a = add_input(&graph, "a");
    const ValueId b = add_input(&graph, "b");
    const ValueId sum = add_binary(&graph, "add", add_reshape(&graph, a, "4"), b);
    Plan *plan = plan_for_loss(&graph,
                               (InputSpec[]){{"a", FLOATS(2, 2), .is_trained = true},
                                             {"b", FLOATS(4), .is_trained = true}},
                               add_unary(&graph, "mean", sum));
    // add, mean, the 1 that starts the gradient, and mean's own.
    assert_int_equal(plan->launch_count, 4);
    assert_string_equal(shape_text(&plan_output_type(plan, 1)->shape).text, "[2,2]");
    assert_memory_equal(&plan->layout.outputs[1], &plan->layout.outputs[2], sizeof(Location));
    finish(plan, &graph);
}

TEST(a_gradient_that_meets_no_rule_is_an_error) {
    Graph graph = {0};
    const ValueId w = add_input(&graph, "w");
    const ValueId loss = add_unary(&graph, "mean", add_unary(&graph, "quantile_boundaries", w));
    const InputSpec input = {"w", FLOATS(8), .is_trained = true};
    const PlanRequest request = {&graph, 1, &input, 1, NULL, 0, &(Objective){loss, NULL, "opt"}, 1};
    Plan *plan = NULL;
    assert_int_equal(plan_create(&request, device.backend, &plan), STATUS_BAD_PROGRAM);
    assert_non_null(strstr(status_message(), "quantile_boundaries: input \"x\""));
    finish(plan, &graph);
}

static Status infer_total(Graph *graph, const Node *node) {
    graph->values[node->outputs[0]].type = *graph_type(graph, node->inputs[0]);
    return STATUS_OK;
}

static void launch_total(const Launch *launch, const Node *node) {
    Call call = op_call(op_find("add"), launch->lane->backend);
    call.outputs[0] = launch_tensor(launch, node->outputs[0]);
    for (size_t i = 1; i < node->input_count; i++) {
        call.inputs[0] = i == 1 ? launch_tensor(launch, node->inputs[0]) : call.outputs[0];
        call.inputs[1] = launch_tensor(launch, node->inputs[i]);
        op_launch(launch->lane, &call);
    }
}

static Status differentiate_total(Graph *graph, const Pullback *pullback) {
    (void)graph;
    for (size_t i = 0; i < pullback->node->input_count; i++)
        pullback->gradients[i] = pullback->upstream[0];
    return STATUS_OK;
}

TEST(a_node_may_have_any_number_of_inputs) {
    enum { TERMS = 1000 };
    static const Operator total = {"total",
                                   {{{{"x", .derivative = DERIVATIVE_COMPUTED}}}, 1},
                                   {{{{"y"}, ROLE_OUTPUT}}, 1},
                                   .infer = infer_total,
                                   .launch = launch_total,
                                   .differentiate = differentiate_total};
    Graph graph = {0};
    const ValueId w = add_input(&graph, "w");
    ValueId terms[TERMS];
    for (size_t i = 0; i < TERMS; i++) terms[i] = i % 2 ? w : add_binary(&graph, "mul", w, w);
    ValueId loss = NO_VALUE;
    assert_ok(graph_add_value(&graph, "loss", &loss));
    assert_ok(graph_add_node(&graph, &(Node){&total, NULL, terms, TERMS, &loss, 1}));
    Plan *plan = plan_for_loss(&graph, (InputSpec[]){{"w", FLOATS(1), .is_trained = true}}, loss);
    double **outputs =
        run_plan(plan, (Tensor[]){upload(DATATYPE_FP32, shape_vector(1), (double[]){3})});
    assert_true(outputs[0][0] == 500 * (9 + 3) && outputs[1][0] == 500 * (6 + 1));
    finish(plan, &graph);
}

// Every value of the forward half lives until the backward half reaches it.
TEST(a_hundred_thousand_nodes_are_planned_and_run) {
    enum { NODES = 100000 };
    skip_if_small();
    Graph graph = {0};
    const ValueId w = add_input(&graph, "w");
    ValueId last = w;
    for (size_t i = 0; i < NODES / 2; i++)
        last = add_binary(&graph, "add", add_unary(&graph, "relu", last), w);
    Plan *plan = plan_for_loss(&graph, (InputSpec[]){{"w", FLOATS(1), .is_trained = true}}, last);
    assert_int_equal(count_nodes(&plan->graph, "relu_grad"), NODES / 2);
    double **outputs =
        run_plan(plan, (Tensor[]){upload(DATATYPE_FP32, shape_vector(1), (double[]){2})});
    assert_true(outputs[0][0] == NODES + 2 && outputs[1][0] == NODES / 2.0 + 1);
    finish(plan, &graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_final_loss_gives_its_gradient_in_the_same_node),
        cmocka_unit_test(sums_and_reshapes_pass_a_gradient_on_without_a_kernel),
        cmocka_unit_test(a_gradient_that_meets_no_rule_is_an_error),
        cmocka_unit_test(a_node_may_have_any_number_of_inputs),
        cmocka_unit_test(a_hundred_thousand_nodes_are_planned_and_run),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}

// What the passes and the layout do for a step of training in a half type.
#include "tests/unit/trials.h"

enum { ROWS = 96, WIDTH = 40, LAYERS = 20 };

// With so many layers, their weights and biases are too many for one kernel to narrow.
static ValueId network_loss(void) {
    ValueId x = random_input(DATATYPE_FP32, (Shape){2, {ROWS, WIDTH}});
    for (int i = 0; i < LAYERS; i++) {
        double *values = random_values((size_t)WIDTH * WIDTH, -0.3, 0.3);
        const ValueId weight = trained(given(DATATYPE_FP32, (Shape){2, {WIDTH, WIDTH}}, values));
        const ValueId bias = trained(random_input(DATATYPE_FP32, shape_vector(WIDTH)));
        x = unary(b, "tanh", binary(b, "add", binary(b, "matmul", x, weight), bias));
    }
    for (size_t i = 0; i < made.graph.node_count; i++)
        made.graph.nodes[i].precision = PRECISION_FP16;
    return build(b, "mean", ON(unary(b, "square", x)), NULL);
}

TEST(weights_are_narrowed_together_and_their_gradients_stay_narrow) {
    check(network_loss(), 0, 2e-3);
    assert_int_equal(nodes("weight_casts"), divide_up(2 * LAYERS + 1, MOST_NARROWINGS));
    assert_int_equal(made.plan->trained_count, 2 * LAYERS);
    for (size_t i = 1; i <= made.plan->trained_count; i++)
        assert_int_equal(plan_output_type(made.plan, i)->datatype, DATATYPE_FP16);
    clear();
}

static bool overlap(const Plan *plan, ValueId first, ValueId second) {
    if (!graph_has(&plan->graph, first) || !graph_has(&plan->graph, second)) return false;
    const Location one = plan->layout.locations[first];
    const Location other = plan->layout.locations[second];
    return one.base == other.base &&
           one.offset < other.offset + type_bytes(graph_type(&plan->graph, second)) &&
           other.offset < one.offset + type_bytes(graph_type(&plan->graph, first));
}

static bool overwrites(const Plan *plan, const Node *writer, const Node *reader) {
    for (size_t i = 0; !node_is_view(&plan->graph, writer) && i < writer->output_count; i++)
        for (size_t k = 0; k < reader->input_count; k++)
            if (overlap(plan, writer->outputs[i], reader->inputs[k])) return true;
    return false;
}

static void ignore_branch(Lane *lane, Branching branching) {
    (void)lane;
    (void)branching;
}

TEST(a_gradient_that_runs_aside_keeps_its_inputs) {
    Backend *backend = device.backend;
    if (backend->is_host) backend->branch = ignore_branch;
    check(network_loss(), 0, 2e-3);
    if (backend->is_host) backend->branch = NULL;
    const Plan *plan = made.plan;
    size_t aside = 0;
    for (size_t i = 0; i < plan->graph.node_count; i++) {
        aside += plan->layout.joins[i] > 0;
        for (size_t beside = i + 1; beside <= plan->layout.joins[i]; beside++) {
            assert_int_equal(plan->layout.joins[beside], 0);
            assert_false(overwrites(plan, &plan->graph.nodes[beside], &plan->graph.nodes[i]));
        }
    }
    assert_in_range(aside, LAYERS - 2, LAYERS);
    clear();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_are_narrowed_together_and_their_gradients_stay_narrow),
        cmocka_unit_test(a_gradient_that_runs_aside_keeps_its_inputs),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}

// Where a plan puts its values.
#include "tests/unit/device.h"
#include "tests/unit/graphs.h"

enum { LARGE = 1 << 20, LARGE_BYTES = 4 * LARGE };

static bool same_place(Location a, Location b) {
    return a.base == b.base && a.offset == b.offset;
}

static void finish(Plan *plan, Graph *graph) {
    plan_destroy(plan);
    graph_free(graph);
}

TEST(a_chain_needs_room_for_two_links) {
    Graph graph = {0};
    ValueId last = add_input(&graph, "x");
    for (int i = 0; i < 50; i++) last = add_unary(&graph, "tanh", last);
    device.backend->fusion_policy = FUSE_NEVER;
    Plan *plan = make_plan(&graph, (InputSpec[]){{"x", FLOATS(LARGE)}}, &(Output){last}, 1, NULL);
    device.backend->fusion_policy = FUSE_LARGE;
    assert_int_equal(plan->layout.arena_bytes, 2 * LARGE_BYTES);
    assert_int_equal(plan->layout.buffer_count, 1);
    assert_true(same_place(plan->layout.locations[last], plan->layout.outputs[0]));
    finish(plan, &graph);
}

TEST(a_reshape_is_its_input_and_keeps_that_alive) {
    Graph graph = {0};
    const ValueId first = add_unary(&graph, "relu", add_input(&graph, "x"));
    const ValueId view = add_reshape(&graph, add_unary(&graph, "detach", first), "-1,2");
    const ValueId other = add_unary(&graph, "sigmoid", add_reshape(&graph, 0, "-1,2"));
    const ValueId sum = add_binary(&graph, "add", view, other);
    Plan *plan = make_plan(&graph, (InputSpec[]){{"x", FLOATS(4)}}, &(Output){sum}, 1, NULL);
    const Location *places = plan->layout.locations;
    assert_int_equal(plan->launch_count, 3);
    assert_true(same_place(places[view], places[first]));
    assert_false(same_place(places[other], places[first]));
    finish(plan, &graph);
}

TEST(a_tensor_to_be_shares_its_buffer_only_with_the_reply) {
    Graph graph = {0};
    const ValueId x = add_input(&graph, "x");
    const ValueId y = add_unary(&graph, "relu", x);
    const Output outputs[] = {{y, KEPT_FOR_REPLY},
                              {y, KEPT_AS_TENSOR},
                              {add_reshape(&graph, y, "2,-1"), KEPT_AS_TENSOR},
                              {add_reshape(&graph, x, "2,-1"), KEPT_AS_TENSOR}};
    Plan *plan = make_plan(&graph, (InputSpec[]){{"x", FLOATS(LARGE)}}, outputs, 4, NULL);
    assert_int_equal(plan->layout.buffer_count, 3);
    assert_int_equal(plan->layout.arena_bytes, 0);
    assert_true(same_place(plan->layout.outputs[0], plan->layout.outputs[1]));
    double *values = host_array(LARGE, sizeof *values);
    for (size_t i = 0; i < LARGE; i++) values[i] = i % 2 ? -1 : 3;
    double **results =
        run_plan(plan, (Tensor[]){upload(DATATYPE_FP32, shape_vector(LARGE), values)});
    for (size_t i = 0; i < 4; i++)
        assert_true(results[i][0] == 3 && results[i][LARGE - 1] == (i < 3 ? 0 : -1));
    finish(plan, &graph);
}

TEST(only_small_unread_floats_are_computed_in_the_staging) {
    Graph graph = {0};
    const ValueId read = add_unary(&graph, "relu", add_input(&graph, "x"));
    const Output outputs[] = {
        {add_unary(&graph, "tanh", read)}, {read}, {add_unary(&graph, "argmax", read)}};
    Plan *plan = make_plan(&graph, (InputSpec[]){{"x", FLOATS(8)}}, outputs, 3, NULL);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(plan->layout.outputs[i].base, BASE_STAGING);
        assert_int_equal(plan->layout.locations[outputs[i].value].base,
                         i == 0 ? BASE_STAGING : BASE_ARENA);
    }
    finish(plan, &graph);
}

// Were two live values to overlap, the sums would differ from those worked out here.
TEST(random_graphs_compute_what_they_say) {
    enum { VALUES = 200, LENGTH = 96, KEPT = 8 };
    static const char *const shapes[] = {"96", "2,48", "3,2,16"};
    for (unsigned seed = 0; seed < 20; seed++) {
        Graph graph = {0};
        ValueId ids[VALUES] = {add_input(&graph, "x")};
        double expected[VALUES] = {1};
        unsigned random = seed;
        for (size_t i = 1; i < VALUES; i++) {
            const size_t a = (size_t)rand_r(&random) % i;
            const size_t b = (size_t)rand_r(&random) % i;
            const char *shape = shapes[(size_t)rand_r(&random) % COUNT_OF(shapes)];
            ids[i] = add_binary(&graph, "add", add_reshape(&graph, ids[a], shape),
                                add_reshape(&graph, ids[b], shape));
            expected[i] = expected[a] + expected[b];
        }
        Output outputs[KEPT];
        for (size_t i = 0; i < KEPT; i++)
            outputs[i] =
                (Output){ids[VALUES - 1 - 20 * i], i % 2 ? KEPT_AS_TENSOR : KEPT_FOR_REPLY};
        InputSpec input = {"x", {DATATYPE_FP64, shape_vector(LENGTH)}};
        Plan *plan = make_plan(&graph, &input, outputs, KEPT, NULL);
        double ones[LENGTH];
        for (size_t i = 0; i < LENGTH; i++) ones[i] = 1;
        double **results =
            run_plan(plan, (Tensor[]){upload(DATATYPE_FP64, input.type.shape, ones)});
        for (size_t i = 0; i < (size_t)KEPT * LENGTH; i++)
            assert_true(results[i / LENGTH][i % LENGTH] ==
                        expected[VALUES - 1 - 20 * (i / LENGTH)]);
        assert_true(plan->layout.arena_bytes < (size_t)VALUES * LENGTH * sizeof(double) / 2);
        finish(plan, &graph);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_needs_room_for_two_links),
        cmocka_unit_test(a_reshape_is_its_input_and_keeps_that_alive),
        cmocka_unit_test(a_tensor_to_be_shares_its_buffer_only_with_the_reply),
        cmocka_unit_test(only_small_unread_floats_are_computed_in_the_staging),
        cmocka_unit_test(random_graphs_compute_what_they_say),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}

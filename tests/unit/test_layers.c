// What becomes of a model's layers: their precision, their prepared weights, and their epilogues.
#include "daemon/graph/constants.h"
#include "daemon/graph/gelu_pattern.h"
#include "tests/unit/trials.h"

#include <float.h>

enum { TOKENS = 40, WIDTH = 64, HEADS = 2 };

static ValueId weight(Shape shape) {
    return frozen(given(DATATYPE_FP32, shape, random_values(shape_count(&shape), -0.2, 0.2)));
}

static ValueId layer(ValueId x) {
    const ValueId product = binary(b, "matmul", x, weight((Shape){2, {WIDTH, WIDTH}}));
    return binary(b, "add", weight(shape_vector(WIDTH)), product);
}

static ValueId swap_heads(ValueId x) {
    return build(b, "permute", ON(x), WITH({"dims", .dimensions = {3, {1, 0, 2}}}));
}

static ValueId heads(ValueId x) {
    return swap_heads(view(b, layer(x), (Shape){3, {TOKENS, HEADS, WIDTH / HEADS}}));
}

static ValueId times(double factor, ValueId x) {
    return binary(b, "mul", number(factor), x);
}

enum { AS_ONE_OP, AROUND_ERF, AROUND_TANH, SPELLING_COUNT };

static ValueId gelu(ValueId x, int spelling, double half) {
    if (spelling == AS_ONE_OP) return times(2 * half, unary(b, "gelu", x));
    const ValueId cubic = times(0.044715, binary(b, "mul", unary(b, "square", x), x));
    const ValueId gate = spelling == AROUND_ERF
                             ? unary(b, "erf", binary(b, "div", x, number(1.4142135)))
                             : unary(b, "tanh", times(0.7978846, binary(b, "add", x, cubic)));
    return binary(b, "mul", times(half, x), binary(b, "add", gate, number(1)));
}

static ValueId transformer_block(int spelling) {
    const ValueId x = random_input(DATATYPE_FP32, (Shape){2, {TOKENS, WIDTH}});
    double *mask = host_array(TOKENS, sizeof *mask);
    mask[TOKENS - 1] = -FLT_MAX;
    const ValueId mixed = build(
        b, "attention",
        ON(heads(x), heads(x), heads(x), given(DATATYPE_FP32, shape_vector(TOKENS), mask)), NULL);
    const ValueId y = binary(b, "add", x, layer(view(b, swap_heads(mixed), shape_of(b, x))));
    return binary(b, "add", y, layer(gelu(layer(y), spelling, 0.5)));
}

static void set_precision(Precision precision) {
    for (size_t i = 0; i < made.graph.node_count; i++) made.graph.nodes[i].precision = precision;
}

static size_t products_of(Datatype datatype) {
    const char *op = device.backend->is_host ? "convolution" : "product";
    const Graph *graph = &made.plan->graph;
    size_t count = 0;
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        count += node_is(node, op) && graph_type(graph, node->outputs[0])->datatype == datatype;
    return count;
}

TEST(a_block_keeps_its_result_in_each_precision) {
    static const double tolerances[] = {1e-5, 5e-3, 5e-3, 4e-2};
    static const Datatype types[] = {DATATYPE_FP32, DATATYPE_FP32, DATATYPE_FP16, DATATYPE_BF16};
    for (int precision = PRECISION_FP32; precision <= PRECISION_BF16; precision++) {
        const ValueId y = transformer_block(precision % SPELLING_COUNT);
        const double *exact = run_with(FUSE_NEVER, y)[0];
        set_precision((Precision)precision);
        const double *got = check(y, 0, tolerances[precision]);
        for (size_t i = 0; i < (size_t)TOKENS * WIDTH; i++)
            assert_true(fabs(got[i] - exact[i]) <= tolerances[precision]);
        // The queries, keys and values share one.
        assert_int_equal(products_of(types[precision]), 4);
        assert_int_equal(nodes("fused_attention"), 1);
        assert_int_equal(nodes("permute") + nodes("slice") + nodes("concat"), 0);
        // The CPU packs the joined weights. The others are one panel as they are.
        assert_int_equal(made.plan->recipe_count, datatype_is_half(types[precision]) ? 8 : 2);
        // Besides those five: x's cast and two residual sums.
        if (!device.backend->is_host && datatype_is_half(types[precision]))
            assert_int_equal(made.plan->launch_count, 8);
        clear();
    }
}

TEST(the_cpu_packs_weights_of_either_form_once) {
    enum { WIDE = 3 * WIDTH, ODD = 70 };
    ValueId x = random_input(DATATYPE_FP32, (Shape){3, {3, TOKENS, ODD}});
    x = build(b, "linear", ON(x, weight((Shape){2, {WIDE, ODD}}), weight(shape_vector(WIDE))),
              NULL);
    x = binary(b, "matmul", unary(b, "relu", x), weight((Shape){2, {WIDE, WIDE}}));
    check(binary(b, "matmul", x, weight((Shape){2, {WIDE, ODD}})), device.backend->is_host ? 3 : 0,
          1e-5);
    assert_int_equal(nodes("convolution"), device.backend->is_host ? 2 : 0);
    assert_int_equal(made.plan->recipe_count, nodes("convolution"));
    clear();
}

TEST(a_short_product_stays_in_fp32) {
    double *positions = random_values(2048, 1e5, 1e6);
    const ValueId angles =
        binary(b, "matmul", given(DATATYPE_FP32, (Shape){2, {2048, 1}}, positions),
               weight((Shape){2, {1, 16}}));
    const double *exact = run_with(FUSE_NEVER, angles)[0];
    set_precision(PRECISION_FP16);
    assert_memory_equal(check(angles, 1, 0), exact, sizeof(double) * 2048 * 16);
    clear();
}

TEST(weights_that_can_change_are_not_prepared) {
    const ValueId y = transformer_block(AS_ONE_OP);
    for (size_t i = 0; i < made.graph.input_count; i++) made.specs[i].is_frozen = false;
    set_precision(PRECISION_FP16);
    check(y, 0, 5e-3);
    assert_int_equal(made.plan->recipe_count, 0);
    clear();
}

TEST(a_mask_that_hides_no_position_costs_no_kernel) {
    for (int start = -1; start <= 0; start++) {
        const ValueId rows =
            build(b, "arange", (Arguments){0}, WITH({"start", start}, {"end", start + TOKENS}));
        const int64_t zero = 0;
        ValueId least = NO_VALUE;
        assert_ok(graph_add_data(b->graph, NULL, (ValueType){DATATYPE_INT64}, &zero, &least));
        const ValueId all = binary(b, "ge", view(b, rows, (Shape){2, {TOKENS, 1}}), least);
        const ValueId columns = binary(b, "gt", weight(shape_vector(WIDTH)), number(0));
        check(binary(b, "logical_and", all, columns), 0, 0);
        assert_int_equal(nodes("arange"), start < 0);
        clear();
    }
}

static bool finds_gelu(int spelling, double half, bool is_read_again) {
    const ValueId x = random_input(DATATYPE_FP16, shape_vector(WIDTH));
    const ValueId wide = widen(b, x);
    const ValueId kept[] = {cast(b, gelu(wide, spelling, half), DATATYPE_FP16), wide};
    Graph pruned = {0};
    Uses uses;
    const Kept list = {kept, 1 + (size_t)is_read_again};
    assert_ok(graph_prune(&pruned, &made.graph, list));
    assert_ok(uses_create(&uses, &pruned, list));
    const Node *found = gelu_pattern_find(&uses, x);
    const bool is_found = found && found->outputs[0] == kept[0];
    uses_free(&uses);
    graph_free(&pruned);
    clear();
    return is_found;
}

TEST(gelu_is_known_in_each_spelling_and_nothing_else_is) {
    for (int spelling = 0; spelling < SPELLING_COUNT; spelling++) {
        assert_true(finds_gelu(spelling, 0.5, false));
        assert_false(finds_gelu(spelling, 0.501, false));
        assert_false(finds_gelu(spelling, 0.5, true));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_keeps_its_result_in_each_precision),
        cmocka_unit_test(the_cpu_packs_weights_of_either_form_once),
        cmocka_unit_test(a_short_product_stays_in_fp32),
        cmocka_unit_test(weights_that_can_change_are_not_prepared),
        cmocka_unit_test(a_mask_that_hides_no_position_costs_no_kernel),
        cmocka_unit_test(gelu_is_known_in_each_spelling_and_nothing_else_is),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}

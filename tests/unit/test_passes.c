// What the optimising passes make of particular graphs, and that each still gives the same.
#include "tests/unit/trials.h"

enum { ROWS = 48, COLUMNS = 64, ELEMENTS = ROWS * COLUMNS };

static ValueId matrix(void) {
    return random_input(DATATYPE_FP32, (Shape){2, {ROWS, COLUMNS}});
}

static ValueId row(void) {
    return random_input(DATATYPE_FP32, shape_vector(COLUMNS));
}

TEST(constants_fold_equal_nodes_merge_and_dead_ones_go) {
    const ValueId x = matrix();
    unary(b, "log_softmax", x);
    const ValueId one = unary(b, "exp", binary(b, "sub", number(3), number(3)));
    const ValueId same = unary(b, "softmax", binary(b, "mul", x, one));
    check(binary(b, "add", unary(b, "softmax", x), same), 2, 0);
    assert_int_equal(nodes("softmax") + nodes("add"), 2);
    assert_int_equal(made.plan->layout.literal_bytes, 0);
    clear();
}

TEST(a_small_plan_is_left_alone) {
    const ValueId x = random_input(DATATYPE_FP32, shape_vector(1023));
    check(unary(b, "exp", unary(b, "neg", x)), 2, 0);
    clear();
}

// An update would move it while it is read.
TEST(a_gradient_is_never_a_view_of_a_parameter) {
    const ValueId loss = unary(b, "sum", binary(b, "mul", trained(matrix()), trained(matrix())));
    check(loss, 0, 1e-5);
    for (size_t i = 1; i < made.plan->output_count; i++)
        assert_int_equal(made.plan->layout.outputs[i].base, BASE_ARENA);
    clear();
}

TEST(a_formula_and_its_gradients_are_one_kernel) {
    const ValueId x = trained(matrix());
    const ValueId y = trained(matrix());
    const ValueId gate = binary(b, "pow", unary(b, "sigmoid", binary(b, "mul", x, y)), number(2));
    const ValueId terms = binary(b, "mul", gate, unary(b, "softplus", binary(b, "add", x, y)));
    check(unary(b, "mean", binary(b, "div", terms, number(4))), 1, 1e-6);
    clear();
}

TEST(layer_norm_and_its_gradients_are_one_kernel) {
    const ValueId x = trained(matrix());
    const ValueId centered = binary(b, "sub", x, reduce(b, "mean", x, 2));
    const ValueId scale = unary(b, "rsqrt", reduce(b, "mean", unary(b, "square", centered), 2));
    const ValueId scaled = binary(b, "mul", binary(b, "mul", centered, scale), trained(row()));
    const ValueId y = binary(b, "add", scaled, trained(row()));
    check(unary(b, "sum", binary(b, "mul", y, matrix())), 1, 2e-5);
    clear();
}

// It has values for each column, each row and each position, and sums of every kind.
static void check_rows(Datatype datatype, size_t groups, size_t columns, double tolerance) {
    enum { POSITIONS = 7, COLUMN = 4 };
    describe_case("%zu groups of rows of %zu, %s", groups, columns, datatype_name(datatype));
    const ValueId x = trained(random_input(datatype, (Shape){3, {groups, POSITIONS, columns}}));
    const ValueId shift = random_input(datatype, (Shape){2, {POSITIONS, columns}});
    const ValueId width = trained(random_input(datatype, shape_vector(columns)));
    const ValueId gain = trained(random_input(datatype, (Shape){3, {groups, 1, 1}}));
    const ValueId z = binary(b, "div", binary(b, "add", x, shift), unary(b, "exp", width));
    const ValueId centered = binary(b, "sub", z, reduce(b, "mean", z, COLUMN));
    const ValueId peak = reduce(b, "amax", unary(b, "detach", x), COLUMN);
    const ValueId terms = binary(b, "mul", binary(b, "mul", centered, peak), gain);
    check(unary(b, "sum", unary(b, "square", terms)), 0, tolerance);
    clear();
    end_case();
}

TEST(short_rows_of_every_length_give_the_same_fused) {
    for (size_t columns = 2; columns <= 33; columns++) {
        check_rows(DATATYPE_FP32, 83, columns, 1e-4);
        check_rows(DATATYPE_FP64, 83, columns, 1e-12);
    }
    // A GPU's blocks then take several tiles each.
    if (!small_run()) check_rows(DATATYPE_FP32, 30011, 17, 1e-4);
}

TEST(a_row_of_equal_numbers_less_its_mean_is_zero) {
    for (size_t columns = 2; columns <= 1024; columns *= 2) {
        const ValueId levels = random_input(DATATYPE_FP32, (Shape){2, {1024, 1}});
        const ValueId x = expand(b, levels, (Shape){2, {1024, columns}});
        const double *got = run_with(FUSE_LARGE, binary(b, "sub", x, reduce(b, "mean", x, 2)))[0];
        for (size_t i = 0; i < 1024 * columns; i++) assert_true(got[i] == 0);
        clear();
    }
}

TEST(what_is_cheap_is_computed_again_and_not_stored) {
    const ValueId p = unary(b, "sigmoid", random_input(DATATYPE_FP32, shape_vector(1 << 20)));
    check(binary(b, "div", p, unary(b, "sum", p)), 2, 1e-6);
    assert_true(made.plan->layout.arena_bytes < 1 << 20);
    clear();
}

// The instructions that apply the formula, times the elements that their kernels walk.
static size_t evaluations(const char *formula) {
    const Graph *graph = &made.plan->graph;
    size_t count = 0;
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (size_t i = 0; node->fusion && i < node->fusion->instruction_count; i++) {
            const Formula *own = node->fusion->instructions[i].operation.formula;
            if (own && strcmp(own->name, formula) == 0) count += node->fusion->count;
        }
    return count;
}

TEST(the_cpu_computes_a_function_of_each_column_once) {
    const ValueId precision = unary(b, "square", unary(b, "exp", unary(b, "neg", row())));
    check(binary(b, "mul", unary(b, "neg", matrix()), precision), 0, 1e-6);
    if (device.backend->is_host) assert_int_equal(evaluations("exp_forward"), COLUMNS);
    clear();
}

TEST(the_cpu_stores_what_is_slow_to_compute) {
    const ValueId p = unary(b, "mish", random_input(DATATYPE_FP64, shape_vector(ELEMENTS)));
    check(binary(b, "sub", p, unary(b, "mean", p)), 0, 1e-12);
    if (device.backend->is_host) assert_int_equal(evaluations("mish_forward"), ELEMENTS);
    clear();
}

TEST(a_product_less_itself_is_zero) {
    const ValueId x = binary(b, "mul", matrix(), number(1e30));
    const ValueId z = binary(b, "mul", x, matrix());
    check(unary(b, "exp", binary(b, "sub", z, reduce(b, "amax", z, 2))), 1, 0);
    clear();
}

TEST(half_types_are_rounded_where_that_decides_something) {
    const Shape shape = {2, {ROWS, COLUMNS}};
    ValueId z =
        binary(b, "mul", random_input(DATATYPE_BF16, shape), random_input(DATATYPE_BF16, shape));
    check(binary(b, "eq", z, reduce(b, "amax", z, 2)), 1, 0);
    clear();
    z = binary(b, "div", random_input(DATATYPE_FP16, shape), constant(b, 0.003, DATATYPE_FP16));
    check(unary(b, "floor", z), 1, 0);
    clear();
    const ValueId narrow = cast(b, matrix(), DATATYPE_BF16);
    const ValueId wide = cast(b, narrow, DATATYPE_FP32);
    for (size_t i = 0; i < made.graph.node_count; i++) made.graph.nodes[i].is_implied = false;
    check(binary(b, "add", wide, wide), 1, 0);
    clear();
}

TEST(infinities_and_nan_stay_in_their_rows) {
    double *values = random_values(ELEMENTS, -1, 1);
    values[3] = NAN;
    values[COLUMNS] = INFINITY;
    for (size_t i = 0; i < COLUMNS; i++) values[COLUMNS + COLUMNS + i] = 3e38;
    const ValueId x = given(DATATYPE_FP32, (Shape){2, {ROWS, COLUMNS}}, values);
    const double *got =
        check(binary(b, "maximum", reduce(b, "mean", x, 2), reduce(b, "amin", x, 2)), 1, 1e-6);
    assert_true(isnan(got[0]) && isinf(got[1]) && got[2] == (double)3e38F && isfinite(got[3]));
    clear();
}

// Equal terms round the same way each time, so their errors do not cancel.
TEST(a_row_takes_nothing_from_the_formula_that_it_does_not_choose) {
    const ValueId x = matrix();
    const ValueId side = random_input(DATATYPE_FP32, (Shape){2, {ROWS, 1}});
    const ValueId is_low = binary(b, "lt", side, number(0));
    const ValueId logarithm = unary(b, "log", binary(b, "mul", unary(b, "exp", x), side));
    const double *got = check(where(b, is_low, unary(b, "tanh", x), logarithm), 0, 1e-5);
    for (size_t i = 0; i < ELEMENTS; i++) assert_true(isfinite(got[i]));
    clear();
}

// Three quotients of equal numbers, whose divisor is a row's or a column's.
static void expect_three(size_t columns, bool by_row) {
    const double sizes[] = {1.5, -0x1p-131, 0x1p-126, 0x1p126, -0x1.8p127, 0x1p-133, 0.001};
    const size_t rows = ELEMENTS / columns;
    double *divisors = host_array(ELEMENTS, sizeof *divisors);
    double *values = host_array(ELEMENTS, sizeof *values);
    for (size_t i = 0; i < ELEMENTS; i++) divisors[i] = sizes[i % COUNT_OF(sizes)];
    for (size_t i = 0; i < ELEMENTS; i++) values[i] = divisors[by_row ? i / columns : i % columns];
    const Shape shared = by_row ? (Shape){2, {rows, 1}} : shape_vector(columns);
    const ValueId divisor = given(DATATYPE_BF16, shared, divisors);
    ValueId sum = constant(b, 0, DATATYPE_BF16);
    for (int term = 0; term < 3; term++) {
        const ValueId x = given(DATATYPE_BF16, (Shape){2, {rows, columns}}, values);
        sum = binary(b, "add", sum, binary(b, "div", x, divisor));
    }
    const double *got = check(by_row ? sum : reduce(b, "mean", sum, 2), 0, 0);
    for (size_t i = 0; i < (by_row ? ELEMENTS : rows); i++) assert_true(got[i] == 3);
    clear();
}

TEST(a_shared_divisor_may_be_tiny_or_huge) {
    expect_three(COLUMNS, true);
    expect_three(12, false);
    expect_three(16, false);
}

TEST(a_long_fp64_sum_keeps_its_accuracy_fused_or_not) {
    enum { LENGTH = 1 << 17, COUNT = 2 * LENGTH };
    double *values = random_values(COUNT, 0, 1);
    for (size_t i = 0; i < COUNT; i++) values[i] = 0.1;
    const ValueId x = given(DATATYPE_FP64, (Shape){2, {LENGTH, 2}}, values);
    const ValueId sums = reduce(b, "sum", unary(b, "abs", x), 1);
    const double bound = device.backend->is_host ? 1e-13 : 1e-12;
    assert_true(fabs(run_with(FUSE_NEVER, sums)[0][1] / (0.1 * LENGTH) - 1) < bound);
    assert_true(fabs(run_with(FUSE_LARGE, sums)[0][1] / (0.1 * LENGTH) - 1) < bound);
    clear();
}

TEST(a_long_chain_and_a_wide_sum_are_cut_into_kernels) {
    ValueId x = matrix();
    for (int i = 0; i < 400; i++) x = unary(b, i % 2 ? "neg" : "softsign", x);
    check(x, 0, 1e-5);
    assert_in_range(made.plan->launch_count, 2, 5);
    clear();
    x = matrix();
    for (int i = 1; i < MOST_TRIAL_INPUTS; i++) x = binary(b, "add", x, matrix());
    check(x, 0, 0);
    assert_in_range(made.plan->launch_count, 3, 6);
    clear();
}

TEST(a_product_takes_its_bias_and_its_relu) {
    double *values = random_values(ELEMENTS, -1, 1);
    values[0] = NAN;
    const ValueId weight = random_input(DATATYPE_FP32, (Shape){2, {COLUMNS, COLUMNS}});
    ValueId x = given(DATATYPE_FP32, (Shape){2, {ROWS, COLUMNS}}, values);
    const double *got =
        check(unary(b, "relu", binary(b, "add", row(), binary(b, "matmul", x, weight))), 1, 1e-5);
    assert_true(isnan(got[0]) && got[COLUMNS] >= 0);
    clear();
    x = matrix();
    for (int layer = 0; layer < 2; layer++) {
        const ValueId own = trained(random_input(DATATYPE_FP32, (Shape){2, {COLUMNS, COLUMNS}}));
        x = build(b, "linear", ON(layer ? unary(b, "relu", x) : x, own, trained(row())), NULL);
    }
    check(unary(b, "mean", x), 0, 1e-5);
    assert_int_equal(nodes("product"), 1);
    assert_int_equal(nodes("relu"), 0);
    clear();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(constants_fold_equal_nodes_merge_and_dead_ones_go),
        cmocka_unit_test(a_small_plan_is_left_alone),
        cmocka_unit_test(a_gradient_is_never_a_view_of_a_parameter),
        cmocka_unit_test(a_formula_and_its_gradients_are_one_kernel),
        cmocka_unit_test(layer_norm_and_its_gradients_are_one_kernel),
        cmocka_unit_test(short_rows_of_every_length_give_the_same_fused),
        cmocka_unit_test(a_row_of_equal_numbers_less_its_mean_is_zero),
        cmocka_unit_test(what_is_cheap_is_computed_again_and_not_stored),
        cmocka_unit_test(the_cpu_computes_a_function_of_each_column_once),
        cmocka_unit_test(the_cpu_stores_what_is_slow_to_compute),
        cmocka_unit_test(a_product_less_itself_is_zero),
        cmocka_unit_test(half_types_are_rounded_where_that_decides_something),
        cmocka_unit_test(infinities_and_nan_stay_in_their_rows),
        cmocka_unit_test(a_row_takes_nothing_from_the_formula_that_it_does_not_choose),
        cmocka_unit_test(a_shared_divisor_may_be_tiny_or_huge),
        cmocka_unit_test(a_long_fp64_sum_keeps_its_accuracy_fused_or_not),
        cmocka_unit_test(a_long_chain_and_a_wide_sum_are_cut_into_kernels),
        cmocka_unit_test(a_product_takes_its_bias_and_its_relu),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}

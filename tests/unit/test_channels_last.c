// What the passes make of convolutional networks, and that each still gives the same.
#include "tests/unit/trials.h"

enum { CHANNELS = 16 };

#define DIMS(...) .dimensions = {COUNT_OF(((int[]){__VA_ARGS__})), {__VA_ARGS__}}

static bool trains;

static ValueId weight(Datatype datatype, Shape shape) {
    const ValueId id = given(datatype, shape, random_values(shape_count(&shape), -0.25, 0.25));
    return trains ? trained(id) : id;
}

static ValueId images(Datatype datatype) {
    return random_input(datatype, (Shape){4, {2, 3, 15, 18}});
}

static ValueId grouped(ValueId x, size_t taps, size_t stride, size_t groups, bool has_bias) {
    const Datatype datatype = datatype_of(b, x);
    const ValueId own =
        weight(datatype, (Shape){4, {CHANNELS, shape_of(b, x).dims[1] / groups, taps, taps}});
    const size_t padding = taps / 2;
    return build(b, "conv2d",
                 ON(x, own, has_bias ? weight(datatype, shape_vector(CHANNELS)) : NO_VALUE),
                 WITH({"stride", PAIR(stride, stride)}, {"padding", PAIR(padding, padding)},
                      {"groups", (double)groups}));
}

static ValueId convolved(ValueId x, size_t taps, size_t stride) {
    return grouped(x, taps, stride, 1, true);
}

static ValueId pooled(const char *op, ValueId x) {
    return build(
        b, op, ON(x),
        WITH({"kernel_size", PAIR(3, 3)}, {"stride", PAIR(2, 2)}, {"padding", PAIR(1, 1)}));
}

// As the pass for a model's precision leaves it.
static ValueId activated(ValueId x, ValueId residual) {
    ValueId sum = widen(b, x);
    if (residual != NO_VALUE) sum = binary(b, "add", sum, widen(b, residual));
    return cast(b, unary(b, "relu", sum), datatype_of(b, x));
}

enum { RESIDUAL_CONVOLUTIONS = 6 };

static ValueId residual_network(Datatype datatype) {
    ValueId x = pooled("max_pool2d", activated(convolved(images(datatype), 7, 1), NO_VALUE));
    x = activated(convolved(activated(convolved(x, 3, 1), NO_VALUE), 3, 1), x);
    const ValueId branch = convolved(activated(convolved(x, 3, 2), NO_VALUE), 1, 1);
    x = activated(branch, convolved(x, 1, 2));
    return build(b, "mean", ON(x), WITH({"dim", DIMS(2, 3)}));
}

// Those of activations, whose first dimension is the batch.
static size_t permuted_images(void) {
    const Graph *graph = &made.plan->graph;
    size_t count = 0;
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        count += node_is(node, "permute") && graph_type(graph, node->inputs[0])->shape.dims[0] == 2;
    return count;
}

TEST(a_residual_network_is_its_convolutions_and_its_pooling) {
    for (size_t i = 0; i < FLOAT_TYPE_COUNT; i++) {
        check(residual_network(float_types[i]), 0, datatype_is_half(float_types[i]) ? 0.05 : 1e-5);
        assert_int_equal(nodes("convolution"), RESIDUAL_CONVOLUTIONS);
        assert_int_equal(nodes("pooling"), 1);
        assert_int_equal(permuted_images(), 1);
        assert_int_equal(made.plan->launch_count - nodes("permute"), RESIDUAL_CONVOLUTIONS + 2);
        clear();
    }
}

TEST(its_gradients_keep_the_channels_last) {
    trains = true;
    check(unary(b, "sum", unary(b, "square", residual_network(DATATYPE_FP64))), 0, 1e-10);
    trains = false;
    assert_int_equal(nodes("convolution"), 3 * RESIDUAL_CONVOLUTIONS - 1);
    assert_int_equal(nodes("pooling"), 2);
    assert_int_equal(nodes("relu"), 0);
    assert_in_range(permuted_images(), 1, 3);
    clear();
}

TEST(a_bias_and_each_clamp_go_into_the_convolution) {
    const ValueId bias = random_input(DATATYPE_FP32, (Shape){3, {CHANNELS, 1, 1}});
    ValueId x = binary(b, "add", bias, grouped(images(DATATYPE_FP32), 3, 1, 1, false));
    x = build(b, "clamp", ON(x, number(-0.5), number(0.75)), NULL);
    x = unary(b, "relu6", grouped(x, 3, 2, CHANNELS, true));
    x = build(b, "hardtanh", ON(grouped(x, 3, 1, 2, true)), WITH({"min_val", -0.25}));
    check(build(b, "clamp", ON(convolved(x, 1, 1)), WITH({"max", 0.125})), 0, 1e-5);
    assert_int_equal(made.plan->launch_count - nodes("permute"), 4);
    clear();
}

TEST(what_another_node_reads_is_not_folded_away) {
    const ValueId x = convolved(images(DATATYPE_FP16), 3, 1);
    const ValueId wide = unary(b, "relu", widen(b, convolved(x, 1, 1)));
    const ValueId y =
        binary(b, "add", unary(b, "relu", x), convolved(cast(b, wide, DATATYPE_FP16), 3, 1));
    check(binary(b, "mul", widen(b, y), wide), 0, 0.02);
    clear();
}

TEST(norms_gates_concats_and_slices_follow_the_channels) {
    for (int with_gradients = 0; with_gradients <= 1; with_gradients++) {
        trains = with_gradients;
        const Shape channels = shape_vector(CHANNELS);
        ValueId x = convolved(images(DATATYPE_FP64), 3, 1);
        const ValueId variance = unary(b, "exp", random_input(DATATYPE_FP64, channels));
        x = build(
            b, "batch_norm",
            ON(x, random_input(DATATYPE_FP64, channels), variance, weight(DATATYPE_FP64, channels)),
            NULL);
        x = binary(b, "mul", x, unary(b, "sigmoid", convolved(reduce(b, "mean", x, 4 | 8), 1, 1)));
        x = binary(b, "add", unary(b, "silu", x), random_input(DATATYPE_FP64, shape_vector(18)));
        x = build(b, "concat", ON(x, convolved(x, 1, 1)), WITH({"dim", 1}));
        x = build(b, "slice", ON(x), WITH({"dim", -1}, {"start", 1}));
        x = build(b, "concat", ON(x, x), WITH({"dim", 2}));
        x = build(b, "amax", ON(pooled("avg_pool2d", x)), WITH({"dim", DIMS(2)}));
        check(trains ? unary(b, "sum", unary(b, "square", x)) : x, 0, 1e-10);
        if (!trains) assert_int_equal(permuted_images(), 2);
        clear();
    }
    trains = false;
}

TEST(patches_need_no_permuting) {
    const ValueId x = convolved(images(DATATYPE_FP32), 3, 3);
    const ValueId patches =
        build(b, "reshape", ON(x), WITH({"shape", .shape = &(Shape){3, {2, CHANNELS, 30}}}));
    check(build(b, "permute", ON(patches), WITH({"dims", DIMS(0, 2, 1)})), 3, 1e-5);
    assert_int_equal(permuted_images(), 1);
    clear();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_residual_network_is_its_convolutions_and_its_pooling),
        cmocka_unit_test(its_gradients_keep_the_channels_last),
        cmocka_unit_test(a_bias_and_each_clamp_go_into_the_convolution),
        cmocka_unit_test(what_another_node_reads_is_not_folded_away),
        cmocka_unit_test(norms_gates_concats_and_slices_follow_the_channels),
        cmocka_unit_test(patches_need_no_permuting),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}

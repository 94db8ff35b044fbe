#include "tests/unit/core_calls.h"

static const Variant forward = {"soft_exponential", false};
static const Variant backward = {"soft_exponential", true};

static void check_shapes(const Shape *shapes, size_t count, int type_count) {
    for (size_t shape = 0; shape < count; shape++) {
        for (int k = 0; k < 2 * type_count; k++) {
            Call call = random_call(k % 2 ? backward : forward, float_types[k / 2], shapes[shape]);
            check_call(&call);
        }
    }
}

TEST(small_channel_shapes) {
    static const Shape shapes[] = {{2, {5, 3}},       {2, {67, 64}},
                                   {2, {1, 1025}},    {3, {4, 1, 33}},
                                   {3, {3, 5, 7}},    {3, {2, 3, 1024}},
                                   {3, {9, 16, 2}},   {3, {1, 2, 4099}},
                                   {3, {17, 24, 8}},  {4, {2, 6, 3, 12}},
                                   {2, {0, 4}},       {3, {2, 3, 0}},
                                   {3, {2, 0, 3}},    {0},
                                   {3, {3, 3, 2051}}, {3, {5, 1, 1027}}};
    for (device.misalignment = 0; device.misalignment < 2; device.misalignment++)
        check_shapes(shapes, COUNT_OF(shapes), small_run() ? 2 : FLOAT_TYPE_COUNT);
}

// A GPU sums such columns within its blocks.
TEST(many_rows_of_channels) {
    static const Shape shapes[] = {
        {2, {259, 1024}}, {2, {140009, 3}}, {3, {1101, 5, 64}}, {3, {2903, 3, 49}}};
    check_shapes(shapes, small_run() ? 1 : COUNT_OF(shapes), small_run() ? 1 : FLOAT_TYPE_COUNT);
}

TEST(large_channel_shapes) {
    skip_if_small();
    static const Shape shapes[] = {{2, {50021, 3}},   {2, {2, 70001}},    {2, {131, 1024}},
                                   {2, {129, 1031}},  {3, {2, 3, 32768}}, {3, {1, 2, 70001}},
                                   {3, {61, 50, 49}}, {3, {2, 9001, 8}},  {3, {600, 4, 64}},
                                   {3, {7, 5, 2303}}, {3, {33, 3, 2076}}, {3, {9, 7, 512}}};
    check_shapes(shapes, COUNT_OF(shapes), 2);
}

TEST(either_gradient_alone) {
    for (int input = 0; input < 2; input++) {
        Call call = random_call(backward, DATATYPE_FP32, (Shape){3, {5, 6, 100}});
        call.wanted = 1U << input;
        check_call(&call);
    }
}

// Gives each pair of an x and an alpha its own channel, so that no sum hides an error.
static void check_pairs(Variant variant, Datatype datatype, const double *xs, size_t x_count,
                        const double *alphas, size_t alpha_count) {
    const size_t count = x_count * alpha_count;
    Call call = random_call(variant, datatype, (Shape){2, {1, count}});
    double *x = host_array(count, sizeof *x);
    double *alpha = host_array(count, sizeof *alpha);
    for (size_t i = 0; i < count; i++) {
        x[i] = xs[i % x_count];
        alpha[i] = alphas[i / x_count];
    }
    overwrite(&call.inputs[0], x);
    overwrite(&call.inputs[1], alpha);
    check_call(&call);
}

TEST(nothing_cancels_near_zero) {
    static const double xs[] = {0, 1e-30, 1e-4, 0.01, -0.01, 0.4, -0.4, 1, -1, 2.5, -7, 19, -19};
    enum { STEPS = 160 };
    double alphas[2 * STEPS + 1] = {0};
    for (size_t i = 0; i < STEPS; i++) {
        // Closely spaced from 2 down to 1e-6, and then on past the subnormals.
        const double exponent = i < 120 ? 1 - (double)i / 5.7 : -20 - 3.3 * (double)(i - 120);
        alphas[2 * i + 1] = exp2(exponent);
        alphas[2 * i + 2] = -exp2(exponent);
    }
    for (int k = 0; k < 2 * FLOAT_TYPE_COUNT; k++)
        check_pairs(k % 2 ? backward : forward, float_types[k / 2], xs, COUNT_OF(xs), alphas,
                    COUNT_OF(alphas));
}

TEST(extreme_values) {
    static const double xs[] = {INFINITY, -INFINITY, NAN, 3e38, -3e38, 1e20, 1000, -1000, 22.4, 0};
    static const double alphas[] = {0, 4, 1, 1e-30, -1e-30, -1, -4, NAN};
    for (int type = 0; type < FLOAT_TYPE_COUNT; type++)
        check_pairs(forward, float_types[type], xs, COUNT_OF(xs), alphas, COUNT_OF(alphas));
}

TEST(the_parameter_stands_in_for_alpha) {
    static const double alphas[] = {0, 2e-6, -2e-6, 0.75, -0.75};
    for (size_t k = 0; k < COUNT_OF(alphas) * FLOAT_TYPE_COUNT * 2; k++) {
        Call call = random_call(k % 2 ? backward : forward, float_types[k / 2 % FLOAT_TYPE_COUNT],
                                (Shape){2, {3, 701}});
        call.inputs[1] = (Tensor){0};
        set_parameter(&call, "alpha", alphas[k / 2 / FLOAT_TYPE_COUNT]);
        check_call(&call);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_channel_shapes),
        cmocka_unit_test(many_rows_of_channels),
        cmocka_unit_test(large_channel_shapes),
        cmocka_unit_test(either_gradient_alone),
        cmocka_unit_test(nothing_cancels_near_zero),
        cmocka_unit_test(extreme_values),
        cmocka_unit_test(the_parameter_stands_in_for_alpha),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}

#include "tests/unit/core_calls.h"

static const Variant trpo = {"trpo_loss", true};
static const Variant hinge = {"squared_hinge_loss", true};
static const char *const reductions[] = {"mean", "sum", "none"};

// Bit i of `outputs` gives output i an upstream gradient.
static void check_reduction(Call call, const char *reduction, unsigned outputs) {
    set_choice(&call, "reduction", reduction);
    expect_ok(op_infer(&call));
    for (int i = 0; call.op->outputs[i].name; i++)
        if (outputs >> i & 1)
            call.upstream[i] = random_tensor(call.outputs[i].datatype, call.outputs[i].shape, 1, 9);
    check_call(&call);
}

TEST(every_reduction_and_upstream) {
    static const Shape shapes[] = {{2, {67, 18}},  {2, {0, 5}},    {2, {5, 0}},   {2, {1, 1}},
                                   {2, {3, 4099}}, {2, {1031, 2}}, {2, {33, 256}}};
    for (size_t shape = 0; shape < (small_run() ? 2 : COUNT_OF(shapes)); shape++) {
        for (size_t k = 0; k < COUNT_OF(reductions) * FLOAT_TYPE_COUNT; k++) {
            const Datatype datatype = float_types[k % FLOAT_TYPE_COUNT];
            const char *reduction = reductions[k / FLOAT_TYPE_COUNT];
            for (unsigned given = 0; given < 2; given++) {
                check_reduction(random_call(hinge, datatype, shapes[shape]), reduction, given);
                check_reduction(random_call(trpo, datatype, shapes[shape]), reduction,
                                given ? 1 + (unsigned)(random_bits() % 7) : 0);
            }
        }
    }
}

TEST(only_wanted_gradients_are_written) {
    for (int input = 0; input <= 4; input += 4) {
        Call call = random_call(trpo, DATATYPE_FP32, (Shape){2, {300, 7}});
        call.wanted = 1U << input;
        check_call(&call);
        assert_false(tensor_is_present(&call.gradients[4 - input]));
    }
}

TEST(trpo_masks_vanishing_probabilities) {
    static const double probabilities[] = {0, 1e-30, 1e-8, 1.1e-8, 1e-4, 0.5, 1, NAN};
    enum { KINDS = COUNT_OF(probabilities), PAIRS = KINDS * KINDS };
    for (int k = 0; k < 2 * FLOAT_TYPE_COUNT; k++) {
        Call call = random_call(trpo, float_types[k / 2], shape_vector(PAIRS));
        double old_probs[PAIRS];
        double new_probs[PAIRS];
        for (size_t i = 0; i < PAIRS; i++) {
            old_probs[i] = probabilities[i / KINDS];
            new_probs[i] = probabilities[i % KINDS];
        }
        overwrite(&call.inputs[3], old_probs);
        overwrite(&call.inputs[4], new_probs);
        set_parameter(&call, "mask", k % 2);
        check_reduction(call, "none", 0);
    }
}

TEST(trpo_takes_ratios_near_1_and_at_the_ends_of_the_range) {
    static const double olds[] = {1e-20, 0.3, 0.85, 0.91, 0.999, 1};
    static const double news[] = {1e-44, 1e-39, 3e-38, 1e-37, 1e-20, 0.28, 0.3,
                                  0.32,  0.9,   0.92,  1,     6e4,   3e38};
    enum { PAIRS = COUNT_OF(olds) * COUNT_OF(news) };
    for (size_t type = 0; type < FLOAT_TYPE_COUNT; type++) {
        Call call = random_call(trpo, float_types[type], shape_vector(PAIRS));
        double old_probs[PAIRS];
        double new_probs[PAIRS];
        for (size_t i = 0; i < PAIRS; i++) {
            old_probs[i] = olds[i / COUNT_OF(news)];
            new_probs[i] = news[i % COUNT_OF(news)];
        }
        overwrite(&call.inputs[3], old_probs);
        overwrite(&call.inputs[4], new_probs);
        check_reduction(call, "none", 0);
    }
}

// The bound on a long sum would hide a lost element, so here every term is 1 or 4.
static void check_exact_sum(Datatype datatype, size_t length) {
    double *predicted = host_array(length, sizeof *predicted);
    double *labels = host_array(length, sizeof *labels);
    double *gradient = host_array(length, sizeof *gradient);
    double total = 0;
    for (size_t i = 0; i < length; i++) {
        const double gap = random_bits() % 4 == 0 ? 2 : 1;
        predicted[i] = 1 - gap;
        labels[i] = 1;
        gradient[i] = -2 * gap;
        total += gap * gap;
    }
    Call call = backward_call(hinge.op);
    set_choice(&call, "reduction", "sum");
    call.inputs[0] = upload(datatype, shape_vector(length), predicted);
    call.inputs[1] = upload(datatype, shape_vector(length), labels);
    run_call(&call);
    expect_equal("loss", &call.outputs[0], &total);
    expect_equal("grad_y_pred", &call.gradients[0], gradient);
    end_case();
}

TEST(a_sum_counts_each_element_once) {
    for (const size_t *length = edge_lengths(); *length != SIZE_MAX; length++)
        for (int type = 0; type < FLOAT_TYPE_COUNT; type++)
            check_exact_sum(float_types[type], *length);
    if (small_run()) return;
    check_exact_sum(DATATYPE_FP32, 5000011);
    check_exact_sum(DATATYPE_FP16, 3000017);
}

// A running FP32 total of equal terms drifts far outside the bound.
TEST(a_long_sum_does_not_drift) {
    skip_if_small();
    const float value = 0.3F;
    const size_t length = ((size_t)1 << (device.backend->is_host ? 24 : 28)) + 1;
    Call call = forward_call(hinge.op);
    call.inputs[0] = call.inputs[1] = poisoned(DATATYPE_FP32, shape_vector(length));
    device.backend->fill(device.lane, &call.inputs[0], &value);
    run_call(&call);
    const Wanted mean = wanted_value(pow(1 - (double)value * value, 2));
    expect_close("loss", &call.outputs[0], &mean);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_reduction_and_upstream),
        cmocka_unit_test(only_wanted_gradients_are_written),
        cmocka_unit_test(trpo_masks_vanishing_probabilities),
        cmocka_unit_test(trpo_takes_ratios_near_1_and_at_the_ends_of_the_range),
        cmocka_unit_test(a_sum_counts_each_element_once),
        cmocka_unit_test(a_long_sum_does_not_drift),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}

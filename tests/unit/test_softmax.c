// softmax, log_softmax and their gradients against plain float64 loops.
#include "tests/unit/row_scores.h"

static Call along_rows(Call call, const Scores *scores) {
    call.inputs[0] = scores->tensor;
    set_parameter(&call, "dim", 1);
    return call;
}

static void check_softmax_values(const Scores *scores, bool logarithm) {
    Call call = along_rows(forward_call(logarithm ? "log_softmax" : "softmax"), scores);
    run_call(&call);
    Wanted *wanted = wanted_array(scores->count);
    for (size_t i = 0; i < scores->count; i++)
        wanted[i] = logarithm ? (Wanted){scores->logarithms[i], ROUNDED_SUM - scores->logarithms[i]}
                              : wanted_value(scores->probabilities[i]);
    expect_close("y", &call.outputs[0], wanted);
}

static void check_softmax_gradient(const Scores *scores, bool logarithm) {
    Call call = along_rows(backward_call(logarithm ? "log_softmax" : "softmax"), scores);
    // Large enough that the bound's absolute part hides little.
    double *g = random_values(scores->count, -4, 8);
    for (size_t i = 0; !logarithm && i < scores->count; i++) g[i] *= 1000;
    call.upstream[0] = upload(scores->tensor.datatype, scores->tensor.shape, g);
    run_call(&call);
    const double *p = scores->probabilities;
    Wanted *wanted = wanted_array(scores->count);
    for (size_t row = 0; row < scores->rows; row++) {
        long double sum = 0;
        double size = 0;
        FOR_ROW(i, scores->axis, row) {
            sum += logarithm ? g[i] : p[i] * g[i];
            size += fabs(logarithm ? g[i] : p[i] * g[i]);
        }
        FOR_ROW(i, scores->axis, row) {
            const double own = logarithm ? g[i] : p[i] * g[i];
            wanted[i] = (Wanted){own - p[i] * (double)sum, fabs(own) + p[i] * size};
        }
    }
    expect_close("grad_x", &call.gradients[0], wanted);
}

static void check_softmaxes(Layout layout) {
    const Scores scores = make_scores(layout);
    for (int logarithm = 0; logarithm < 2; logarithm++) {
        check_softmax_values(&scores, logarithm);
        check_softmax_gradient(&scores, logarithm);
    }
    end_case();
}

static void check_poisoned_row(size_t length, double poison) {
    double *x = host_array(3 * length, sizeof *x);
    Wanted *wanted = wanted_array(3 * length);
    for (size_t i = 0; i < 3 * length; i++) {
        const bool poisoned_row = i / length == 1;
        x[i] = poisoned_row && poison != INFINITY ? -INFINITY : 0;
        wanted[i] = wanted_value(poisoned_row ? NAN : 1 / (double)length);
    }
    x[length + length / 2] = poison;
    if (isnan(poison)) x[length] = 0;
    Call call = forward_call("softmax");
    call.inputs[0] = upload(DATATYPE_FP32, (Shape){2, {3, length}}, x);
    run_call(&call);
    expect_close("y", &call.outputs[0], wanted);
    end_case();
}

// The NaN lies among -inf, where a running maximum would pass over it.
TEST(a_row_without_a_distribution_is_nan) {
    for (size_t length = 4; length <= (small_run() ? 4096U : 262144U); length *= 4) {
        check_poisoned_row(length, NAN);
        check_poisoned_row(length, INFINITY);
        check_poisoned_row(length, -INFINITY);
    }
}

TEST(each_length) {
    check_each_length(check_softmaxes);
}

TEST(many_and_strided_rows) {
    check_many_and_strided_rows(check_softmaxes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_without_a_distribution_is_nan),
        cmocka_unit_test(each_length),
        cmocka_unit_test(many_and_strided_rows),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}

// cross_entropy, nll_loss and their gradients against plain float64 loops, and their faults.
#include "tests/unit/row_scores.h"

enum { IGNORED = -100 };

// A call of a class loss, and host copies of its inputs.
typedef struct {
    const Scores *scores;
    Call call;
    bool from_logits;
    double smoothing;
    double *indices;       // or NULL
    double *probabilities; // or NULL
    double *weights;
    double *upstream; // for each row
} ClassCase;

static void choose_targets(ClassCase *test, bool soft) {
    const Scores *scores = test->scores;
    const Axis axis = scores->axis;
    if (soft) {
        test->probabilities = random_values(scores->count, 0, 2 / (double)axis.length);
        test->call.inputs[1] =
            upload(scores->tensor.datatype, scores->tensor.shape, test->probabilities);
        return;
    }
    test->indices = host_array(scores->rows, sizeof(double));
    for (size_t row = 0; row < scores->rows; row++) {
        size_t target = random_bits() % axis.length;
        if (isinf(scores->values[index_of(axis, row, target)]) || one_in(4))
            target = axis.length - 1;
        test->indices[row] = row > 0 && one_in(5) ? IGNORED : (double)target;
    }
    test->call.inputs[1] = upload(one_in(2) ? DATATYPE_INT64 : DATATYPE_INT32,
                                  (Shape){2, {axis.outer, axis.inner}}, test->indices);
}

static void choose_factors(ClassCase *test) {
    static const char *const reductions[] = {"mean", "sum", "none"};
    const Scores *scores = test->scores;
    const Datatype datatype = scores->tensor.datatype;
    const bool weighted = one_in(2);
    test->weights = random_values(scores->axis.length, weighted ? 0.25 : 1, 1);
    if (weighted)
        test->call.inputs[2] = upload(datatype, shape_vector(scores->axis.length), test->weights);
    set_choice(&test->call, "reduction", reductions[random_bits() % COUNT_OF(reductions)]);
    const bool has_upstream = !one_in(3);
    test->upstream = random_values(scores->rows, 1, has_upstream ? 1000 : 1);
    if (!has_upstream) return;
    if (has_choice(&test->call, "reduction", "none")) {
        test->call.upstream[0] =
            upload(datatype, (Shape){2, {scores->axis.outer, scores->axis.inner}}, test->upstream);
        return;
    }
    test->call.upstream[0] = upload(datatype_computed(datatype), (Shape){0}, test->upstream);
    for (size_t row = 0; row < scores->rows; row++) test->upstream[row] = test->upstream[0];
}

static double divisor_of(const ClassCase *test) {
    if (!has_choice(&test->call, "reduction", "mean")) return 1;
    if (!test->indices) return (double)test->scores->rows;
    long double sum = 0;
    for (size_t row = 0; row < test->scores->rows; row++)
        if (test->indices[row] != IGNORED) sum += test->weights[(size_t)test->indices[row]];
    return (double)sum;
}

// Returns the row's term. Until its last loop, `gradient` holds the mass on each class.
static Wanted want_row(const ClassCase *test, size_t row, double factor, Wanted *gradient) {
    const Scores *scores = test->scores;
    const double *logarithms = test->from_logits ? scores->logarithms : scores->values;
    if (test->indices && test->indices[row] == IGNORED) return wanted_value(0);
    long double term = 0;
    long double total = 0;
    size_t position = 0;
    FOR_ROW(i, scores->axis, row) {
        const double target =
            test->indices ? test->indices[row] == (double)position : test->probabilities[i];
        const double mass =
            test->weights[position++] *
            ((1 - test->smoothing) * target + test->smoothing / (double)scores->axis.length);
        if (mass != 0) term -= mass * logarithms[i];
        total += gradient[i].value = mass;
    }
    FOR_ROW(i, scores->axis, row) {
        const double pushed = test->from_logits ? scores->probabilities[i] * (double)total : 0;
        gradient[i] =
            (Wanted){factor * (pushed - gradient[i].value), factor * (pushed + gradient[i].value)};
    }
    return (Wanted){(double)term, fabs((double)term) + ROUNDED_SUM};
}

static void check_class_loss(const Scores *scores, const char *op, bool soft, double smoothing) {
    ClassCase test = {scores, backward_call(op), op_find(op) == op_find("cross_entropy"),
                      smoothing};
    test.call.inputs[0] = scores->tensor;
    if (smoothing > 0) set_parameter(&test.call, "label_smoothing", smoothing);
    choose_targets(&test, soft);
    choose_factors(&test);
    const double divisor = divisor_of(&test);
    Wanted *terms = wanted_array(scores->rows);
    Wanted *gradient = wanted_array(scores->count);
    for (size_t row = 0; row < scores->rows; row++)
        terms[row] = want_row(&test, row, test.upstream[row] / divisor, gradient);
    const Wanted total = wanted_sum(terms, scores->rows, divisor);
    const Wanted *loss = has_choice(&test.call, "reduction", "none") ? terms : &total;
    run_call(&test.call);
    expect_close("loss", &test.call.outputs[0], loss);
    expect_close("grad_y_pred", &test.call.gradients[0], gradient);
    test.call.backward = false;
    test.call.upstream[0] = (Tensor){0};
    run_call(&test.call);
    expect_close("loss", &test.call.outputs[0], loss);
}

static void check_class_losses(Layout layout) {
    const Scores scores = make_scores(layout);
    check_class_loss(&scores, "cross_entropy", false, 0);
    const bool soft = one_in(2);
    if (layout.masked)
        check_class_loss(&scores, "nll_loss", false, 0);
    else
        check_class_loss(&scores, "cross_entropy", soft, !soft || one_in(2) ? 0.125 : 0);
    end_case();
}

static void check_bad_index(Call call, Axis axis, Datatype datatype, double index) {
    const size_t rows = axis.outer * axis.inner;
    double *indices = host_array(rows, sizeof *indices);
    indices[rows / 2] = indices[rows - 1] = index;
    call.inputs[0] = make_scores((Layout){DATATYPE_FP32, axis}).tensor;
    call.inputs[1] = upload(datatype, (Shape){2, {axis.outer, axis.inner}}, indices);
    call.inputs[2] =
        upload(DATATYPE_FP32, shape_vector(axis.length), random_values(axis.length, 1, 2));
    set_choice(&call, "reduction", one_in(2) ? "mean" : "none");
    prepare_call(&call);
    assert_int_equal(launch_call(&call), fault_word(0, rows / 2, FAULT_BAD_INDEX));
    end_case();
}

TEST(the_first_index_out_of_range_is_a_fault) {
    static const char *const ops[] = {"cross_entropy", "nll_loss"};
    static const Axis axes[] = {{1, 3, 1}, {9000, 2, 1}, {3, 5, 7}, {5, 1024, 1}, {3, 32768, 1}};
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        for (const Axis *axis = axes; axis < axes + COUNT_OF(axes); axis++) {
            check_bad_index(forward_call(ops[i]), *axis, DATATYPE_INT32, (double)axis->length);
            check_bad_index(backward_call(ops[i]), *axis, DATATYPE_INT8, -1);
            check_bad_index(backward_call(ops[i]), *axis, DATATYPE_INT64, 0x1p40);
            check_bad_index(forward_call(ops[i]), *axis, DATATYPE_UINT64, 0x1p63);
        }
    }
}

TEST(an_ignored_row_counts_for_nothing_even_if_it_is_nan) {
    Call call = backward_call("cross_entropy");
    call.inputs[0] = upload(DATATYPE_FP32, (Shape){2, {2, 2}}, (double[]){NAN, 1, 3, 3});
    call.inputs[1] = upload(DATATYPE_INT64, shape_vector(2), (double[]){IGNORED, 1});
    run_call(&call);
    expect_close("loss", &call.outputs[0], &(Wanted){M_LN2, M_LN2});
    expect_close("grad_y_pred", &call.gradients[0], (Wanted[]){{0}, {0}, {0.5, 0.5}, {-0.5, 0.5}});
}

TEST(each_length) {
    check_each_length(check_class_losses);
}

TEST(many_and_strided_rows) {
    check_many_and_strided_rows(check_class_losses);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_index_out_of_range_is_a_fault),
        cmocka_unit_test(an_ignored_row_counts_for_nothing_even_if_it_is_nan),
        cmocka_unit_test(each_length),
        cmocka_unit_test(many_and_strided_rows),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}

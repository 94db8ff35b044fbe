// quantile_boundaries at sizes that its vectors do not reach, against qsort, and histogram on what
// it gives.
#include "tests/unit/call.h"

static int ascending(const void *a, const void *b) {
    const double left = *(const double *)a;
    const double right = *(const double *)b;
    return (left > right) - (left < right);
}

static Wanted *want_quantiles(double *x, size_t elements, size_t count) {
    size_t numbers = 0;
    for (size_t i = 0; i < elements; i++)
        if (!isnan(x[i])) x[numbers++] = x[i];
    qsort(x, numbers, sizeof *x, ascending);
    Wanted *wanted = wanted_array(count);
    for (size_t k = 0; k < count; k++) {
        const double position = (double)(numbers - 1) * ((double)(k + 1) / (double)(count + 1));
        const double below = x[(size_t)floor(position)];
        const double above = x[(size_t)ceil(position)];
        wanted[k] =
            (Wanted){below + (above - below) * fmod(position, 1), fabs(below) + fabs(above)};
    }
    return wanted;
}

static Call quantiles_of(Tensor x, size_t count) {
    Call call = forward_call("quantile_boundaries");
    call.inputs[0] = x;
    set_parameter(&call, "count", (double)count);
    run_call(&call);
    return call;
}

static void check_quantiles(Datatype datatype, double low, double high, size_t count) {
    const size_t elements = small_run() ? 5003 : 150001;
    double *x = random_values(elements, low, high);
    for (size_t i = 0; datatype_is_float(datatype) && i < elements; i += 97)
        x[i] = i % 2 ? NAN : -NAN;
    const Call call = quantiles_of(upload(datatype, shape_vector(elements), x), count);
    expect_close("boundaries", &call.outputs[0], want_quantiles(x, elements, count));
    end_case();
}

TEST(floats_with_nan_among_them) {
    for (size_t i = 0; i < FLOAT_TYPE_COUNT; i++) {
        device.misalignment = i % 2;
        check_quantiles(float_types[i], -300, 1000, 255);
        check_quantiles(float_types[i], 1000, 1001, small_run() ? 7000 : 200000);
    }
}

TEST(integers_of_each_width) {
    for (Datatype datatype = DATATYPE_UINT8; datatype <= DATATYPE_INT64; datatype++) {
        const double span = ldexp(0.999, 8 * (int)datatype_size(datatype));
        const double low = datatype_is_signed_integer(datatype) ? -span / 2 : 0;
        check_quantiles(datatype, low, low + span, 1000);
    }
}

static Call histogram_of(Tensor x, Tensor boundaries) {
    Call call = forward_call("histogram");
    call.inputs[0] = x;
    call.inputs[1] = boundaries;
    prepare_call(&call);
    return call;
}

TEST(the_bins_are_equally_full) {
    enum { BINS = 100 };
    const size_t per_bin = small_run() ? 30 : 2000;
    double *values = random_values(BINS * per_bin, -5, 5);
    for (size_t i = 0; i < BINS * per_bin; i++) values[i] = exp(values[i]);
    const Tensor x = upload(DATATYPE_FP64, shape_vector(BINS * per_bin), values);
    const Call call = histogram_of(x, quantiles_of(x, BINS - 1).outputs[0]);
    assert_int_equal(launch_call(&call), NO_FAULT);
    expect_equal("counts", &call.outputs[0], random_values(BINS, (double)per_bin, (double)per_bin));
}

TEST(a_histogram_of_bad_boundaries_is_a_fault) {
    const Tensor x = upload(DATATYPE_FP32, shape_vector(3000), random_values(3000, -1, 5));
    Call call = histogram_of(x, upload(DATATYPE_FP32, shape_vector(5), (double[]){0, 4, 1, 3, 2}));
    assert_int_equal(launch_call(&call), fault_word(0, 2, FAULT_DESCENDING_BOUNDARY));
    call = histogram_of(x, upload(DATATYPE_FP32, shape_vector(5), (double[]){0, NAN, 2, 3, 4}));
    assert_int_equal(launch_call(&call), fault_word(0, 1, FAULT_NAN_BOUNDARY));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(floats_with_nan_among_them),
        cmocka_unit_test(integers_of_each_width),
        cmocka_unit_test(the_bins_are_equally_full),
        cmocka_unit_test(a_histogram_of_bad_boundaries_is_a_fault),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}

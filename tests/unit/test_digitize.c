// Each case checks both the bins and their histogram.
#include "tests/unit/core_calls.h"

static const char *const sides[] = {"left", "right"};

// Uses a planned call's scratch.
static uint64_t launch_histogram(const Call *call, const Tensor *counts) {
    const Digitize digitize = {.x = call->inputs[0],
                               .boundaries = call->inputs[1],
                               .boundary_count = tensor_count(counts) - 1,
                               .low = parameter_of(call, "low"),
                               .high = parameter_of(call, "high"),
                               .right = has_choice(call, "side", "right"),
                               .histogram = true,
                               .result = *counts,
                               .scratch = call->scratch};
    device.backend->digitize(device.lane, &digitize);
    return finish_work();
}

static void check_bins(Call call, size_t boundary_count) {
    const Wanted *bins = core_reference(&call).outputs[0];
    run_call(&call);
    expect_close("y", &call.outputs[0], bins);
    double *tally = host_array(boundary_count + 1, sizeof *tally);
    for (size_t i = 0, count = tensor_count(&call.inputs[0]); i < count; i++)
        tally[(size_t)bins[i].value]++;
    const Tensor counts = poisoned(DATATYPE_INT64, shape_vector(boundary_count + 1));
    if (launch_histogram(&call, &counts) != NO_FAULT) report_mismatch("the histogram had a fault");
    expect_equal("counts", &counts, tally);
}

static Call digitize_call(Tensor x, Tensor boundaries) {
    Call call = forward_call("digitize");
    call.inputs[0] = x;
    call.inputs[1] = boundaries;
    return call;
}

static void check_both_sides(Call call, size_t boundary_count) {
    for (size_t side = 0; side < COUNT_OF(sides); side++) {
        set_choice(&call, "side", sides[side]);
        check_bins(call, boundary_count);
    }
    end_case();
}

// Ascending values around the limits of every type. Those that the type cannot hold are rounded.
static Tensor landmarks(Datatype datatype, bool with_nan) {
    static const int powers[] = {1, 7, 8, 11, 15, 16, 24, 31, 32, 53, 60, 63, 64};
    enum { SMALL = 5, HALF = SMALL + 3 * COUNT_OF(powers) + 2, COUNT = 2 * HALF };
    long double magnitudes[HALF] = {0, 1e-320L, 1e-42L, 0.1L, 0.5L, [HALF - 2] = 1e300L, INFINITY};
    for (size_t i = 0; i < 3 * COUNT_OF(powers); i++)
        magnitudes[SMALL + i] = ldexpl(1, powers[i / 3]) + (long double)(i % 3) - 1;
    const size_t size = datatype_size(datatype);
    const bool is_signed = datatype_is_signed_integer(datatype);
    const long double span = ldexpl(1, 8 * (int)size - is_signed);
    double values[COUNT + 1] = {[COUNT] = NAN};
    char *integers = host_array(COUNT, size);
    for (size_t i = 0; i < COUNT; i++) {
        const long double value = i < HALF ? -magnitudes[HALF - 1 - i] : magnitudes[i - HALF];
        const long double held = fminl(fmaxl(value, is_signed ? -span : 0), span - 1);
        const uint64_t bits = held < 0 ? (uint64_t)(int64_t)held : (uint64_t)held;
        for (size_t byte = 0; byte < size; byte++)
            integers[i * size + byte] = (char)(bits >> 8 * byte);
        values[i] = (double)value;
    }
    return datatype_is_float(datatype) ? upload(datatype, shape_vector(COUNT + with_nan), values)
                                       : upload_bytes(datatype, shape_vector(COUNT), integers);
}

TEST(every_pair_of_types_compares_exactly) {
    for (Datatype x = DATATYPE_UINT8; x < DATATYPE_END; x++) {
        for (Datatype datatype = DATATYPE_UINT8; datatype < DATATYPE_END; datatype++) {
            if (small_run() && datatype != x) continue;
            const Tensor boundaries = landmarks(datatype, false);
            check_both_sides(digitize_call(landmarks(x, true), boundaries),
                             tensor_count(&boundaries));
        }
    }
}

TEST(every_index_type) {
    static const char *const index_types[] = {"INT64", "INT32", "INT16", "UINT8"};
    static const Datatype x_types[] = {DATATYPE_FP32, DATATYPE_BF16, DATATYPE_FP64, DATATYPE_INT16};
    for (size_t k = 0; k < COUNT_OF(index_types) * COUNT_OF(x_types); k++) {
        for (device.misalignment = 0; device.misalignment < 2; device.misalignment++) {
            const Tensor x = random_tensor(x_types[k / 4], shape_vector(4111), -5, 105);
            Call call = digitize_call(x, (Tensor){0});
            set_parameter(&call, "num_bins", UINT8_MAX);
            set_choice(&call, "index_type", index_types[k % 4]);
            check_bins(call, UINT8_MAX);
            end_case();
        }
    }
}

// Boundaries, their neighbours in FP32, points between them, and the values that are not finite.
static Tensor probes(Datatype datatype, const double *boundaries, size_t count, size_t length) {
    static const double specials[] = {NAN, -NAN, INFINITY, -INFINITY, 0, -0.0, FLT_MAX, -FLT_MAX};
    double *x = random_values(length, -10, 110);
    for (size_t i = 0; count > 0 && i < length; i++) {
        const size_t index = random_bits() % count;
        const float at = (float)boundaries[index];
        const double next = boundaries[min_size(index + 1, count - 1)];
        const double kinds[] = {at, nextafterf(at, INFINITY), nextafterf(at, -INFINITY),
                                random_between(at, next), x[i]};
        x[i] = kinds[random_bits() % COUNT_OF(kinds)];
    }
    for (size_t i = 0; i < COUNT_OF(specials); i++) x[random_bits() % length] = specials[i];
    return upload(datatype, shape_vector(length), x);
}

// Boundary `index` of `count`. Each must ascend.
typedef double Spacing(double index, double count);

static double even(double index, double count) {
    return 100 * index / fmax(count - 1, 1);
}

// The logistic distribution's quantiles stand in for the normal's.
static double log_normal(double index, double count) {
    return exp(log((index + 1) / (count - index)) / 1.7);
}

// A long tail that starts below zero, where a float's bits are out of order.
static double shifted_log_normal(double index, double count) {
    return pow(log_normal(index, count), 4) - 1e-3;
}

static double repeated(double index, double count) {
    return floor(5 * index / count);
}

static double all_equal(double index, double count) {
    return 7 + 0 * index * count;
}

static double infinite_ends(double index, double count) {
    if (index < count / 8) return -INFINITY;
    return index >= count * 7 / 8 ? INFINITY : index;
}

static double whole_range(double index, double count) {
    return sinh(178 * (index / count - 0.5));
}

static void check_spacing(Spacing *spacing, size_t count, Datatype datatype, size_t length) {
    double *values = host_array(count, sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = spacing((double)i, (double)count);
    const Tensor boundaries = upload(DATATYPE_FP32, shape_vector(count), values);
    check_both_sides(digitize_call(probes(datatype, values, count, length), boundaries), count);
}

TEST(every_spacing_and_count) {
    static Spacing *const spacings[] = {even,          log_normal,  repeated,          all_equal,
                                        infinite_ends, whole_range, shifted_log_normal};
    static const size_t counts[] = {0,   128, 10007, 1,    2,    3,    4,    5,     31,
                                    255, 256, 1000,  4096, 4097, 8191, 8192, 16385, 70001};
    for (size_t spacing = 0; spacing < COUNT_OF(spacings); spacing++) {
        for (size_t k = 0; k < (small_run() ? 3 : COUNT_OF(counts)); k++) {
            check_spacing(spacings[spacing], counts[k], DATATYPE_FP32, small_run() ? 1031 : 9001);
            check_spacing(spacings[spacing], counts[k], float_types[1 + k % 3], 301);
        }
    }
}

TEST(short_and_misaligned_data) {
    for (size_t length = 1; length < 20; length++) {
        device.misalignment = length % 3;
        check_spacing(log_normal, 31, length % 2 ? DATATYPE_FP32 : DATATYPE_BF16, length);
    }
}

TEST(many_boundaries_or_elements) {
    skip_if_small();
    check_spacing(log_normal, 1000003, DATATYPE_FP32, 70001);
    check_spacing(even, 1000003, DATATYPE_FP64, 1001);
    check_spacing(log_normal, 4096, DATATYPE_FP32, 500009);
    check_spacing(even, 4096, DATATYPE_FP32, 200003);
    check_spacing(log_normal, 128, DATATYPE_FP32, 200003);
    check_spacing(even, 5, DATATYPE_FP32, 4000037);
}

TEST(default_boundaries_are_a_linspace) {
    static const struct {
        size_t count;
        double low, high;
    } ranges[] = {{128, 0, 100},   {0, 0, 1},      {1, 3, 9},        {2, -1, 1},
                  {4096, -3, 0.1}, {50, 2.5, 2.5}, {9, -3e38, 3e38}, {20001, 1, 1.001}};
    for (size_t k = 0; k < COUNT_OF(ranges); k++) {
        const size_t count = ranges[k].count;
        double *points = host_array(count, sizeof *points);
        for (size_t i = 0; i < count; i++)
            points[i] = ranges[k].low +
                        (ranges[k].high - ranges[k].low) * even((double)i, (double)count) / 100;
        Call call = digitize_call(probes(DATATYPE_FP32, points, count, 5003), (Tensor){0});
        set_parameter(&call, "num_bins", (double)count);
        set_parameter(&call, "low", ranges[k].low);
        set_parameter(&call, "high", ranges[k].high);
        check_both_sides(call, count);
    }
}

// Spoils the boundary at `index`, and the last one too: the first fault is the one reported.
static void check_fault(Datatype x_type, size_t length, size_t count, size_t index, double bad) {
    double *values = host_array(count, sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = i == index || i + 1 == count ? bad : (double)i;
    Call call = digitize_call(random_tensor(x_type, shape_vector(length), 0, (double)count),
                              upload(DATATYPE_FP32, shape_vector(count), values));
    prepare_call(&call);
    const uint64_t wanted =
        fault_word(0, index, isnan(bad) ? FAULT_NAN_BOUNDARY : FAULT_DESCENDING_BOUNDARY);
    const Tensor counts = poisoned(DATATYPE_INT64, shape_vector(count + 1));
    const uint64_t faults[] = {launch_call(&call), launch_histogram(&call, &counts)};
    for (size_t k = 0; k < COUNT_OF(faults); k++)
        if (faults[k] != wanted)
            report_mismatch("fault %zu is %#llx, not %#llx", k, (unsigned long long)faults[k],
                            (unsigned long long)wanted);
    assert_true(finish_work() == NO_FAULT);
    end_case();
}

TEST(unusable_boundaries_are_a_fault) {
    static const size_t counts[] = {2, 300, 20011};
    for (size_t k = 0; k < 2 * COUNT_OF(counts); k++) {
        const Datatype x_type = k % 2 ? DATATYPE_INT64 : DATATYPE_FP32;
        const size_t count = counts[k / 2];
        check_fault(x_type, 2000, count, 0, NAN);
        check_fault(x_type, 2000, count, count / 2, NAN);
        check_fault(x_type, 2000, count, count / 2, -1);
        check_fault(x_type, 0, count, count - 1, -INFINITY);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pair_of_types_compares_exactly),
        cmocka_unit_test(every_index_type),
        cmocka_unit_test(every_spacing_and_count),
        cmocka_unit_test(short_and_misaligned_data),
        cmocka_unit_test(many_boundaries_or_elements),
        cmocka_unit_test(default_boundaries_are_a_linspace),
        cmocka_unit_test(unusable_boundaries_are_a_fault),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}

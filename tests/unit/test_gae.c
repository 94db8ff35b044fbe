// gae at sizes that its vectors do not reach, against a plain loop in long double.
#include "tests/unit/call.h"

enum { REWARDS, VALUES, NEXT_VALUES, TERMINATED, TRUNCATED, INPUT_COUNT };

static void want_environment(const Call *call, double *const *in, size_t column, Wanted *advantages,
                             Wanted *returns) {
    const size_t *dims = call->inputs[REWARDS].shape.dims;
    const double gamma = parameter_of(call, "gamma");
    const double decay = gamma * parameter_of(call, "lambda");
    long double advantage = 0;
    double scale = 0;
    for (size_t step = dims[0]; step-- > 0;) {
        const size_t i = step * dims[1] + column;
        const double future = gamma * in[NEXT_VALUES][i] * (1 - in[TERMINATED][i]);
        const double kept = in[TERMINATED][i] != 0 || in[TRUNCATED][i] != 0 ? 0 : decay;
        advantage = in[REWARDS][i] + future - in[VALUES][i] + kept * advantage;
        scale = fabs(in[REWARDS][i]) + fabs(future) + fabs(in[VALUES][i]) + kept * scale;
        advantages[i] = (Wanted){(double)advantage, scale};
        returns[i] = (Wanted){(double)advantage + in[VALUES][i], scale + fabs(in[VALUES][i])};
    }
}

// An integer that is set has only its top bit, and so has a float that is not.
static Tensor upload_flags(Datatype datatype, Shape shape, const double *flags) {
    const size_t count = shape_count(&shape);
    const double span = ldexp(1, 8 * (int)datatype_size(datatype) - 1);
    const double top_bit = datatype_is_signed_integer(datatype) ? -span : span;
    const double set = datatype_is_integer(datatype) ? top_bit : 1;
    double *values = host_array(count, sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = flags[i] == 0 ? -0.0 : set;
    return upload(datatype, shape, values);
}

static void check_gae(Call call, Datatype datatype, Shape shape, double end_chance,
                      Datatype flag_type) {
    const size_t count = shape_count(&shape);
    double *in[INPUT_COUNT];
    for (int k = 0; k < INPUT_COUNT; k++) {
        in[k] = random_values(count, 0, 1);
        for (size_t i = 0; k >= TERMINATED && i < count; i++) in[k][i] = in[k][i] < end_chance;
        call.inputs[k] = k == TERMINATED ? upload_flags(flag_type, shape, in[k])
                                         : upload(datatype, shape, in[k]);
    }
    run_call(&call);
    Wanted *advantages = wanted_array(count);
    Wanted *returns = wanted_array(count);
    for (size_t column = 0; column < shape.dims[1]; column++)
        want_environment(&call, in, column, advantages, returns);
    expect_close("advantages", &call.outputs[0], advantages);
    expect_close("returns", &call.outputs[1], returns);
    end_case();
}

TEST(long_and_wide_rollouts) {
    static const size_t dims[][2] = {{67, 35},    {1025, 3},  {100003, 1}, {3001, 33},
                                     {128, 1024}, {257, 513}, {3, 40001}};
    for (size_t i = 0; i < (small_run() ? 2 : COUNT_OF(dims)); i++) {
        for (size_t type = 0; type < FLOAT_TYPE_COUNT; type++) {
            device.misalignment = (i + type) % 2;
            check_gae(forward_call("gae"), float_types[type], (Shape){2, {dims[i][0], dims[i][1]}},
                      0.01, DATATYPE_BOOL);
        }
    }
}

TEST(flags_of_every_type) {
    for (Datatype flags = DATATYPE_BOOL; flags < DATATYPE_END; flags++)
        check_gae(forward_call("gae"), DATATYPE_FP32, (Shape){2, {203, 9}}, 0.1, flags);
}

TEST(rounding_does_not_pile_up_over_an_endless_episode) {
    Call call = forward_call("gae");
    set_parameter(&call, "gamma", 0.99999);
    set_parameter(&call, "lambda", 1);
    check_gae(call, DATATYPE_FP32, (Shape){2, {small_run() ? 3000 : 200000, 2}}, 0, DATATYPE_BOOL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(long_and_wide_rollouts),
        cmocka_unit_test(flags_of_every_type),
        cmocka_unit_test(rounding_does_not_pile_up_over_an_endless_episode),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}

// The checker that the kernel tests rely on.
#include "tests/unit/device.h"

TEST(nan_matches_only_nan) {
    assert_false(within_bound(DATATYPE_FP32, NAN, wanted_value(1)));
    assert_false(within_bound(DATATYPE_FP32, NAN, (Wanted){1, INFINITY}));
    assert_false(within_bound(DATATYPE_FP32, 1, wanted_value(NAN)));
    assert_true(within_bound(DATATYPE_FP32, NAN, wanted_value(NAN)));
}

TEST(infinity_matches_only_itself_or_an_overflow) {
    assert_false(within_bound(DATATYPE_FP32, FLT_MAX, wanted_value(INFINITY)));
    assert_false(within_bound(DATATYPE_FP32, -INFINITY, wanted_value(INFINITY)));
    assert_false(within_bound(DATATYPE_FP32, INFINITY, wanted_value(1e5)));
    assert_true(within_bound(DATATYPE_FP16, INFINITY, wanted_value(1e5)));
}

TEST(the_bound_follows_the_type) {
    assert_true(within_bound(DATATYPE_FP32, 100.0009, wanted_value(100)));
    assert_false(within_bound(DATATYPE_FP32, 100.0011, wanted_value(100)));
    assert_true(within_bound(DATATYPE_FP32, 0.0009, (Wanted){0, 100}));
    assert_true(within_bound(DATATYPE_FP64, 1 + 9e-13, wanted_value(1)));
    assert_false(within_bound(DATATYPE_FP64, 1 + 2e-12, wanted_value(1)));
    assert_true(within_bound(DATATYPE_BF16, 1, wanted_value(1.003)));
    assert_false(within_bound(DATATYPE_BF16, 1 + 0x1p-7, wanted_value(1.003)));
    assert_false(within_bound(DATATYPE_INT32, 1000001, (Wanted){1000000, 0}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nan_matches_only_nan),
        cmocka_unit_test(infinity_matches_only_itself_or_an_overflow),
        cmocka_unit_test(the_bound_follows_the_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

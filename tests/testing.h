// cmocka, after the headers that it needs, and where the tests' data files are.
#pragma once

#include "protocol/status.h"
#include "protocol/util.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

// cmocka has a fail() too. Ours stays, and fail_test() stands for theirs.
#pragma push_macro("fail")
#undef fail
#include <cmocka.h>
#undef fail
#undef fail_msg
#pragma pop_macro("fail")

// Ends the test. cmocka leaves by longjmp, which abort() tells the compiler.
#define fail_test(...)                                                                             \
    (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__), abort())

#define assert_ok(call)                                                                            \
    ((call) == STATUS_OK ? (void)0 : fail_test("%s: %s", #call, status_message()))

// A test function, which has no use for cmocka's state.
#define TEST(name) static void name(__attribute__((unused)) void **state)

// The tests/ folder.
static inline const char *test_data_folder(void) {
    const char *folder = getenv("TENSORD_TEST_DATA");
    return folder ? folder : "tests";
}

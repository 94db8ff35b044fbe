#include "kernels/gpu_presence.h"
#include "tests/testing.h"

#include <stdio.h>

static char root[] = "/tmp/tensord-test-XXXXXX";

static void lay_out(const char *commands) {
    char line[1024];
    snprintf(line, sizeof line, "cd %s && rm -rf ./* && mkdir -p dev proc/driver/nvidia/gpus && %s",
             root, commands);
    // NOLINTNEXTLINE(cert-env33-c, bugprone-command-processor): the test's own text
    assert_int_equal(system(line), 0);
}

TEST(a_driver_alone_is_no_gpu) {
    lay_out("touch dev/nvidiactl dev/nvidia-uvm");
    assert_false(gpu_is_present(root, true));
}

TEST(the_hosts_card_counts_only_where_its_driver_is) {
    lay_out("mkdir proc/driver/nvidia/gpus/0000:01:00.0");
    assert_true(gpu_is_present(root, true));
    assert_false(gpu_is_present(root, false));
    lay_out("touch dev/dxg");
    assert_true(gpu_is_present(root, true));
    assert_false(gpu_is_present(root, false));
}

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread
TEST(a_device_file_counts_unless_the_user_hides_it) {
    lay_out("touch dev/nvidia3");
    assert_true(gpu_is_present(root, false));
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    assert_false(gpu_is_present(root, true));
    setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
    assert_false(gpu_is_present(root, true));
    setenv("CUDA_VISIBLE_DEVICES", "7", 1);
    assert_true(gpu_is_present(root, true));
    lay_out("rm -r $PWD");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_driver_alone_is_no_gpu),
        cmocka_unit_test(the_hosts_card_counts_only_where_its_driver_is),
        cmocka_unit_test(a_device_file_counts_unless_the_user_hides_it),
    };
    unsetenv("CUDA_VISIBLE_DEVICES");
    return mkdtemp(root) ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
}
// NOLINTEND(concurrency-mt-unsafe)

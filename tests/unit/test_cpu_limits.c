#include "kernels/cpu/limits.h"
#include "tests/testing.h"

#include <stdio.h>

static char root[] = "/tmp/tensord-test-XXXXXX";

static void lay_out(const char *commands) {
    char line[1024];
    snprintf(line, sizeof line,
             "cd %s && rm -rf ./* && mkdir -p proc/self sys/fs/cgroup && cd sys/fs/cgroup && %s",
             root, commands);
    // NOLINTNEXTLINE(cert-env33-c, bugprone-command-processor): the test's own text
    assert_int_equal(system(line), 0);
}

TEST(the_lowest_limit_on_the_way_to_the_root_counts) {
    lay_out(
        "mkdir -p a/b && echo 0::/a/b >../../../proc/self/cgroup && echo max >a/b/memory.max && "
        "echo 4096 >a/memory.max && echo 8192 >memory.max && echo 50000 100000 >a/b/cpu.max");
    assert_int_equal(usable_memory(root), 4096);
    assert_int_equal(usable_cores(root), 1);
}

TEST(the_older_hierarchy_counts_too) {
    lay_out("mkdir cpu memory && echo 4096 >memory/memory.limit_in_bytes && "
            "echo 100000 >cpu/cpu.cfs_quota_us && echo 100000 >cpu/cpu.cfs_period_us");
    assert_int_equal(usable_memory(root), 4096);
    assert_int_equal(usable_cores(root), 1);
}

TEST(no_limit_leaves_the_machine) {
    lay_out("true");
    const unsigned cores = usable_cores(root);
    const size_t memory = usable_memory(root);
    lay_out("mkdir cpu && echo -1 >cpu/cpu.cfs_quota_us && echo max 100000 >cpu.max && echo max "
            ">memory.max");
    assert_int_equal(usable_cores(root), cores);
    assert_int_equal(usable_memory(root), memory);
    lay_out("rm -r $OLDPWD");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_lowest_limit_on_the_way_to_the_root_counts),
        cmocka_unit_test(the_older_hierarchy_counts_too),
        cmocka_unit_test(no_limit_leaves_the_machine),
    };
    return mkdtemp(root) ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
}

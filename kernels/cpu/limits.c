#include "kernels/cpu/limits.h"

#include "protocol/util.h"

#include <limits.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The first two numbers in a file; 0 for "max", -1 or one that is not there.
static void read_numbers(const char *root, const char *group, const char *name, size_t numbers[2]) {
    char text[2 * PATH_MAX];
    snprintf(text, sizeof text, "%s/sys/fs/cgroup%s/%s", root, group, name);
    FILE *file = fopen(text, "re");
    char *at = file ? fgets(text, sizeof text, file) : NULL;
    for (int i = 0; i < 2; i++) {
        const long long number = at ? strtoll(at, &at, 10) : 0;
        numbers[i] = number > 0 ? (size_t)number : 0;
    }
    if (file) fclose(file);
}

// Its path in the unified hierarchy. In a container that is the root.
static void find_group(const char *root, char group[static PATH_MAX]) {
    static const char unified[] = "0::";
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    *group = '\0';
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, unified, strlen(unified)) == 0)
            snprintf(group, PATH_MAX, "%.*s", (int)strcspn(line + strlen(unified), "\n"),
                     line + strlen(unified));
    if (file) fclose(file);
}

static size_t rounded_up_quotient(size_t quota, size_t period) {
    return quota > 0 ? divide_up(quota, max_size(period, 1)) : SIZE_MAX;
}

// The lowest of the group's and its ancestors'.
static size_t unified_limit(const char *root, const char *name) {
    char group[PATH_MAX];
    size_t lowest = SIZE_MAX;
    find_group(root, group);
    for (;;) {
        size_t numbers[2];
        read_numbers(root, group, name, numbers);
        lowest = min_size(lowest, rounded_up_quotient(numbers[0], numbers[1]));
        char *slash = strrchr(group, '/');
        if (!slash) return lowest;
        *slash = '\0';
    }
}

unsigned usable_cores(const char *root) {
    cpu_set_t cores;
    const size_t allowed =
        sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1;
    size_t quota[2];
    size_t period[2];
    read_numbers(root, "/cpu", "cpu.cfs_quota_us", quota);
    read_numbers(root, "/cpu", "cpu.cfs_period_us", period);
    const size_t limit =
        min_size(rounded_up_quotient(quota[0], period[0]), unified_limit(root, "cpu.max"));
    return (unsigned)min_size(allowed, limit);
}

size_t usable_memory(const char *root) {
    const size_t physical = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    size_t bytes[2];
    read_numbers(root, "/memory", "memory.limit_in_bytes", bytes);
    return min_size(physical,
                    min_size(rounded_up_quotient(bytes[0], 1), unified_limit(root, "memory.max")));
}

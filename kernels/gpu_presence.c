#include "kernels/gpu_presence.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// NOLINTBEGIN(concurrency-mt-unsafe): no request is served yet
static bool is_hidden(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && (*visible == '\0' || *visible == '-');
}

static glob_t find(const char *root, const char *pattern) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, pattern);
    glob_t found = {0};
    glob(path, GLOB_BRACE, NULL, &found);
    return found;
}
// NOLINTEND(concurrency-mt-unsafe)

bool gpu_is_present(const char *root, bool has_driver_library) {
    if (is_hidden()) return false;
    glob_t files = find(root, "/dev/nvidia[0-9]*");
    glob_t cards = find(root, "{/proc/driver/nvidia/gpus/*,/dev/dxg}");
    // The files may not have been made yet, and WSL has only dxg. A container sees the host's cards
    // in /proc even when it has none, but then it has no library either.
    bool is_present = files.gl_pathc == 0 && cards.gl_pathc > 0 && has_driver_library;
    // A control group withholds a card with EPERM. EACCES is a mistake in the file's mode.
    for (size_t i = 0; i < files.gl_pathc; i++)
        is_present |= access(files.gl_pathv[i], R_OK | W_OK) == 0 || errno != EPERM;
    globfree(&files);
    globfree(&cards);
    return is_present;
}

// Tells a machine without a GPU from one whose GPU cannot be used, with no help from CUDA.
#pragma once

#include <stdbool.h>

// Whether this process has been given an NVIDIA GPU. `root` comes before /dev and /proc, and is
// empty except in tests.
bool gpu_is_present(const char *root, bool has_driver_library);

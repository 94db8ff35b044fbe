// What the machine has, or what this process's control group allows if that is less.
#pragma once

#include <stddef.h>

// `root` comes before /proc and /sys, and is empty except in tests.
unsigned usable_cores(const char *root);
size_t usable_memory(const char *root);

#pragma once

#include <stddef.h>

// What people send by mistake, such as "a Git LFS pointer", from a file's first bytes. NULL if it
// is none of those.
const char *likely_file_kind(const char *bytes, size_t size);

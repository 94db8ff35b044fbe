// Compiled kernels on disk, which any number of daemons may share. Each file is a binary and its
// checksum. Nothing depends on them, so a failure only means compiling again.
#pragma once

#include "protocol/text.h"

#include <xxhash.h>

enum { MAX_CACHED_BINARIES = 2048 };

// False, and leaves it empty, unless it is there and whole.
bool binary_cache_read(const char *folder, XXH128_hash_t key, Text *binary);
// Creates the folder and its parent. Past the limit, it deletes those used longest ago.
void binary_cache_write(const char *folder, XXH128_hash_t key, const Text *binary);

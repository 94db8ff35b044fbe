// Notices that a file has been rewritten or replaced, also behind a symbolic link, as Kubernetes
// replaces a Secret's.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *path; // NULL: it never changes
    uint64_t read;    // its stamp when it was last read
    uint64_t seen;    // and at the last look
} FileWatch;

// Call this just before each reading.
FileWatch file_watch(const char *path);
// True once it differs from what was read and is as at the last look, so its writer has finished.
bool file_has_changed(FileWatch *watch);

// Writes a file whole or not at all. No path, or "-", is standard output.
#pragma once

#include "protocol/status.h"

#include <stddef.h>

typedef struct {
    const void *bytes;
    size_t size;
} Piece;

// Ask before a request that changes something, so that a mistyped path costs nothing.
Status check_writable(const char *path);

Status write_file(const char *path, const Piece *pieces, size_t count);

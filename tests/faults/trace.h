#pragma once

#include "protocol/status.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const void *start;
    size_t count;
} Bytes;

// Nothing is traced unless TENSORD_TEST_TRACE names a file.
void trace_open(void);
// Around a call, so that the trace has the calls' order.
void trace_begin(void);
void trace_end(bool has_succeeded, Bytes data, const char *format, ...) PRINTF_LIKE(3);
unsigned long trace_inode(int file);

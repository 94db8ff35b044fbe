// A state directory in memory, for one input.
#pragma once

#include "daemon/durable/directory.h"

typedef struct {
    char path[32];
    int directory;
} StateCopy;

// With NULL it is empty.
StateCopy state_copy_of(const char *fixture);
void state_copy_put(const StateCopy *copy, const char *name, const void *bytes, size_t size);
void state_copy_remove(const StateCopy *copy);

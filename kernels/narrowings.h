// Several FP32 tensors, each rounded to one half type, by one kernel.
#pragma once

#include "kernels/tensor.h"

enum { MOST_NARROWINGS = 32 };

typedef struct {
    const void *from;
    void *to;
    size_t count;
} Narrowing;

typedef struct {
    Datatype datatype;
    size_t count;
    Narrowing items[MOST_NARROWINGS];
} Narrowings;

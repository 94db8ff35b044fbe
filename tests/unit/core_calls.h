// Calls of the five core ops on random data, and their comparison with the reference.
#pragma once

#include "tests/unit/core_reference.h"

typedef struct {
    const char *op;
    bool backward;
} Variant;

enum { VARIANT_COUNT = 8 };
extern const Variant core_variants[VARIANT_COUNT];

// Either side of each power of two up to 2^14, and 0. The list ends in SIZE_MAX.
const size_t *edge_lengths(void);

Tensor random_tensor(Datatype datatype, Shape shape, double low, double high);

// `shape` is that of the largest input. A loss is summed, since a mean's gradient is too small for
// the bound to test it. soft_exponential has an alpha for each channel if there are channels.
Call random_call(Variant variant, Datatype datatype, Shape shape);

enum { MAX_RESULTS = MAX_OUTPUTS + MAX_INPUTS };

// What a planned call writes.
typedef struct {
    size_t count;
    struct {
        const char *name;
        Tensor *tensor;
        const Wanted *wanted;
    } each[MAX_RESULTS];
} Results;

Results results_of(Call *call, const Reference *reference);

// Runs a planned call, and compares its results with the reference.
void check_planned(Call *call);
// Plans the call first, and ends the case.
void check_call(Call *call);

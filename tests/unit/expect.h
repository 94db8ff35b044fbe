// Compares device tensors with what they should hold. A mismatch fails the test at its end, so that
// one run shows several.
#pragma once

#include "kernels/tensor.h"
#include "tests/testing.h"

#include <math.h>

// A float64 result, and the sum of the magnitudes of the terms that it adds or subtracts.
typedef struct {
    double value;
    double scale; // INFINITY: the function is ill-conditioned here, and any number will do
} Wanted;

static inline Wanted wanted_value(double value) {
    return (Wanted){value, fabs(value)};
}

Wanted *wanted_array(size_t count);
// The terms' sum over `divisor`.
Wanted wanted_sum(const Wanted *terms, size_t count, double divisor);

// The error may be 1e-6 + 1e-5 * scale (FP64: 1e-12 * scale), and a rounding to `datatype`.
// NaN matches only NaN.
bool within_bound(Datatype datatype, double got, Wanted wanted);

void expect_close(const char *name, const Tensor *tensor, const Wanted *wanted);
void expect_equal(const char *name, const Tensor *tensor, const double *wanted);
void expect_same_bits(const char *name, const Tensor *tensor, const void *wanted);
// Ends the test at once.
void expect_ok(Status status);

// Says what is being tested, for the messages that follow.
void describe_case(const char *format, ...) PRINTF_LIKE(1);
void report_mismatch(const char *format, ...) PRINTF_LIKE(1);

void begin_expectations(void);
void end_expectations(void);

// Values that compare exactly across types.
#pragma once

#include "kernels/math/scalar.h"

// A value of any type: the nearest double, and the whole number that is left over.
typedef struct {
    double nearest;
    double rest;
} Exact;

SCALAR Exact load_exact(const void *data, Datatype datatype, size_t index) {
    if (datatype_is_float(datatype)) {
        const Exact value = {load_double(data, datatype, index), 0};
        return value;
    }
    // Without its low 11 bits a 64-bit integer is a double.
    const uint64_t bits = (uint64_t)load_integer(data, datatype, index);
    const uint64_t high_bits = bits & ~(uint64_t)0x7FF;
    const double high =
        datatype == DATATYPE_UINT64 ? (double)high_bits : (double)(int64_t)high_bits;
    const double low = (double)(bits & 0x7FF);
    const Exact value = {high + low, low - ((high + low) - high)};
    return value;
}

SCALAR bool exact_reaches(Exact value, Exact threshold) {
    return value.nearest > threshold.nearest ||
           (value.nearest == threshold.nearest && value.rest >= threshold.rest);
}

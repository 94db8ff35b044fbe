// What a fusion's instructions do to one element.
#pragma once

#include "kernels/jit/tile.cuh"

// The bits of ACCEPTED are those of kernels/elementwise.h.
template <unsigned ACCEPTED>
INLINE real compare(real a, real b) {
    return (ACCEPTED & 1 && a < b) | (ACCEPTED & 2 && a == b) | (ACCEPTED & 4 && a > b) |
           (ACCEPTED & 8 && (isnan(a) | isnan(b)));
}

template <unsigned ACCEPTED>
INLINE real combine(real a, real b) {
    const bool first = a != 0;
    const bool second = b != 0;
    return (ACCEPTED & 1 && !(first | second)) | (ACCEPTED & 2 && first != second) |
           (ACCEPTED & 4 && (first & second));
}

INLINE real quick_quotient(real a, real b) {
    return a / b;
}

// Whether its reciprocal is a normal number too.
INLINE bool is_plain(real divisor) {
    return real_abs(divisor) >= FLT_MIN && real_abs(divisor) <= 0x1p126F;
}

INLINE real plain_quotient(real a, real b) {
    return a * real_reciprocal(b);
}

// real_quotient(), for a divisor that is inverted before a loop.
struct Divisor {
#if REAL_BITS == 32
    float scale;
    float reciprocal;

    INLINE void operator=(float divisor) {
        const float size = fabsf(divisor);
        scale = size < FLT_MIN ? 0x1p24F : (size > 0x1p126F ? 0.25F : 1);
        reciprocal = real_reciprocal(divisor * scale);
    }

    INLINE float divide(float x) const {
        return x * scale * reciprocal;
    }
#else
    double value;

    INLINE void operator=(double divisor) {
        value = divisor;
    }

    INLINE double divide(double x) const {
        return x / value;
    }
#endif
};

INLINE real choose(real condition, real a, real b) {
    return condition != 0 ? a : b;
}

template <void FUNCTION(const real *, real *, const real *), int OUTPUT>
INLINE real apply(const real (&in)[5], const real *parameters) {
    real out[3];
    FUNCTION(in, out, parameters);
    return out[OUTPUT];
}

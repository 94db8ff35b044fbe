// FP32 exponentials and logarithms, within 2 ulp, as straight code that any compiler can vectorise.
// libmvec's cost a call, which spills every vector register, and fall back to scalar code for the
// zeros and infinities that masks are made of. The polynomials are minimax fits.
#pragma once

#include "protocol/half.h"

// ln 2 in two parts. The first has few bits, so that its multiples are exact.
#define LN2_HIGH 0x1.62e4p-1F
#define LN2_LOW 0x1.7f7d1cp-20F

enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127 };

// exp(x) = (1 + excess) * 2^n
typedef struct {
    float excess;
    uint32_t exponent; // n + bias in its low bits, and nothing that a shift leaves above them
} Exponential;

FORMULA Exponential split_exponential(float x, int bias) {
    // Next to this, floats are whole numbers apart, so the addition rounds for us.
    const float rounder = 0x1.8p23F + (float)bias;
    const float rounded = x * (float)M_LOG2E + rounder;
    const float n = rounded - rounder;
    const float rest = (x - n * LN2_HIGH) - n * LN2_LOW;
    float fit = 0.0013882518F;
    fit = fit * rest + 0.008366538F;
    fit = fit * rest + 0.0416672F;
    fit = fit * rest + 0.16666543F;
    fit = fit * rest + 0.49999997F;
    return (Exponential){fit * (rest * rest) + rest, float_bits(rounded)};
}

// The power of two goes in as two factors, which reaches the subnormals and infinity.
FORMULA float real_exp(float x) {
    const Exponential parts = split_exponential(at_least(x, -104), 2 * EXPONENT_BIAS);
    const uint32_t half = parts.exponent >> 1 << FRACTION_BITS;
    const float first = float_from_bits(half);
    const float second = float_from_bits((parts.exponent << FRACTION_BITS) - half);
    return x > 89 ? INFINITY : (parts.excess * first + first) * second;
}

// exp(x) for x <= 0, or 0 where that is subnormal.
FORMULA float real_decay(float x) {
    const Exponential parts = split_exponential(x, EXPONENT_BIAS);
    const float power = float_from_bits(parts.exponent << FRACTION_BITS);
    return x < -87 ? 0 : parts.excess * power + power;
}

FORMULA float real_expm1(float x) {
    const Exponential parts = split_exponential(clamp(x, -20, 89), EXPONENT_BIAS - 1);
    const float half_power = float_from_bits(parts.exponent << FRACTION_BITS);
    return 2 * (parts.excess * half_power + (half_power - 0.5F));
}

// The n for which a positive, normal x / 2^n lies between sqrt(1/2) and sqrt(2).
FORMULA int32_t nearest_exponent(float x) {
    return (int32_t)(float_bits(x) - float_bits((float)M_SQRT1_2)) >> FRACTION_BITS;
}

FORMULA float without_exponent(float x, int32_t n) {
    return float_from_bits(float_bits(x) - ((uint32_t)n << FRACTION_BITS));
}

// ln((1 + excess) * 2^n)
FORMULA float joined_logarithm(float excess, float n) {
    float fit = 0.08734845F;
    fit = fit * excess - 0.14307533F;
    fit = fit * excess + 0.14917977F;
    fit = fit * excess - 0.16570507F;
    fit = fit * excess + 0.19962072F;
    fit = fit * excess - 0.25001755F;
    fit = fit * excess + 0.3333395F;
    fit = fit * excess - 0.4999999F;
    return n * (float)M_LN2 + (fit * (excess * excess) + excess);
}

// `logarithm` is that of x, if x is positive and finite.
FORMULA float with_log_limits(float x, float logarithm) {
    const float limit = x == 0 ? -INFINITY : (x < 0 ? NAN : x);
    return (x > 0) & (x < INFINITY) ? logarithm : limit;
}

FORMULA float real_log(float x) {
    const bool subnormal = x < FLT_MIN;
    const float normal = x * (subnormal ? 0x1p23F : 1);
    const int32_t n = nearest_exponent(normal);
    const float twos = (float)n - (subnormal ? 23.0F : 0);
    return with_log_limits(x, joined_logarithm(without_exponent(normal, n) - 1, twos));
}

// For an x that is positive and not subnormal, or NaN.
FORMULA float real_log_of_normal(float x) {
    const int32_t n = nearest_exponent(x);
    const float logarithm = joined_logarithm(without_exponent(x, n) - 1, (float)n);
    return x < INFINITY ? logarithm : x;
}

FORMULA float real_log1p(float x) {
    const float sum = 1 + x;
    const int32_t n = nearest_exponent(sum);
    // What the sum rounded away, which no longer counts once n is large.
    const float lost = (x - (sum - 1)) * without_exponent(1, n < 64 ? n : 64);
    return with_log_limits(sum, joined_logarithm((without_exponent(sum, n) - 1) + lost, (float)n));
}

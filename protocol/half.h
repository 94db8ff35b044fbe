// FP16 and BF16 on the host. Branch-free, so that loops over them vectorise.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float bf16_to_float(uint16_t half) {
    return float_from_bits((uint32_t)half << 16);
}

static inline uint16_t bf16_from_float(float value) {
    const uint32_t bits = float_bits(value);
    const uint32_t to_nearest_even = bits + 0x7FFF + ((bits >> 16) & 1);
    return (uint16_t)((isnan(value) ? bits | 0x400000 : to_nearest_even) >> 16);
}

static inline float fp16_to_float(uint16_t half) {
    const uint32_t magnitude = half & 0x7FFFU;
    const uint32_t subnormal = float_bits((float)(int32_t)magnitude * 0x1p-24F);
    const uint32_t rebiased = (magnitude << 13) + ((magnitude >= 0x7C00 ? 224U : 112U) << 23);
    return float_from_bits((magnitude < 0x400 ? subnormal : rebiased) | (half & 0x8000U) << 16);
}

static inline uint16_t fp16_from_float(float value) {
    const float magnitude = fabsf(value);
    const uint32_t bits = float_bits(magnitude);
    // Next to 0.5, floats are as far apart as FP16's subnormals, so the addition rounds for us.
    const uint32_t subnormal = float_bits(magnitude + 0.5F) - float_bits(0.5F);
    const uint32_t normal = (bits - (112U << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13;
    const uint32_t finite = magnitude < 0x1p-14F ? subnormal : normal;
    const uint32_t special = isnan(value) ? 0x7E00 : 0x7C00;
    return (uint16_t)((magnitude < 65520.0F ? finite : special) |
                      ((float_bits(value) >> 16) & 0x8000));
}

// A float that rounds to a half type as `value` itself would: an inexact result is made odd, so
// that it cannot land on a tie.
static inline float float_rounded_to_odd(double value) {
    const float nearest = (float)value;
    const uint32_t toward_zero = float_bits(nearest) - (fabs((double)nearest) > fabs(value));
    return (double)nearest == value || isnan(value) ? nearest : float_from_bits(toward_zero | 1);
}

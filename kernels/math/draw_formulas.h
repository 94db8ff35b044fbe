// What each kind in draws.h does. The devices' libraries differ in the last place, so this has its
// own logarithm and sine, and spells out each fused operation so that no compiler chooses.
#pragma once

#include "kernels/draws.h"
#include "kernels/fault.h"
#include "kernels/math/scalar.h"

#include <math.h>

typedef struct {
    uint64_t first;
    uint64_t second;
} RandomBits;

// Philox4x32-10, of Salmon, Moraes, Dror and Shaw. The seed is its key, and its counter is the
// position and then the generator's.
SCALAR RandomBits philox(uint64_t seed, uint64_t counter, uint64_t position) {
    uint32_t key[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    uint32_t word[4] = {(uint32_t)position, (uint32_t)(position >> 32), (uint32_t)counter,
                        (uint32_t)(counter >> 32)};
    for (int round = 0; round < 10; round++) {
        const uint64_t low = (uint64_t)0xD2511F53 * word[0];
        const uint64_t high = (uint64_t)0xCD9E8D57 * word[2];
        word[0] = (uint32_t)(high >> 32) ^ word[1] ^ key[0];
        word[1] = (uint32_t)high;
        word[2] = (uint32_t)(low >> 32) ^ word[3] ^ key[1];
        word[3] = (uint32_t)low;
        key[0] += 0x9E3779B9;
        key[1] += 0xBB67AE85;
    }
    const RandomBits bits = {(uint64_t)word[1] << 32 | word[0], (uint64_t)word[3] << 32 | word[2]};
    return bits;
}

// Between 0 and 1, and never either.
SCALAR double fraction_of(uint64_t bits) {
    return fma((double)(bits >> 12), 0x1p-52, 0x1p-53);
}

// For a positive, normal x: ln(m) = 2 atanh((m - 1) / (m + 1)).
SCALAR double repeatable_log(double x) {
    int exponent = 0;
    double mantissa = frexp(x, &exponent);
    if (mantissa < M_SQRT1_2) {
        mantissa += mantissa;
        exponent--;
    }
    const double ratio = (mantissa - 1) / (mantissa + 1);
    double series = 0;
    for (int power = 21; power > 0; power -= 2) series = fma(series, ratio * ratio, 2.0 / power);
    return fma((double)exponent, M_LN2, ratio * series);
}

// For an x within a quarter turn of 0.
SCALAR double repeatable_sin(double x) {
    double series = 1;
    for (int power = 21; power > 1; power -= 2)
        series = fma(x * x * (-1.0 / (power * (power - 1))), series, 1.0);
    return x * series;
}

// Box and Muller's. The sine over half a turn is distributed as over a whole one.
SCALAR double normal_of(RandomBits bits) {
    const double radius = sqrt(-2 * repeatable_log(fraction_of(bits.first)));
    return radius * repeatable_sin(M_PI * (fraction_of(bits.second) - 0.5));
}

SCALAR double operand_at(const Operand *operand, const Shape *shape, size_t i) {
    if (!operand->data) return operand->constant;
    return load_double(operand->data, operand->datatype, operand_offset(operand, shape, i));
}

// What rounds up to the bound that is left out goes round to the other.
SCALAR void store_uniform(const Tensor *result, size_t i, double low, double high, uint64_t bits) {
    store_double(result->data, result->datatype, i, fma(fraction_of(bits), high - low, low));
    if (load_double(result->data, result->datatype, i) >= high)
        store_double(result->data, result->datatype, i, low);
}

// Returns a fault word, or NO_FAULT.
SCALAR uint64_t run_draw(const Draws *draws, size_t i, unsigned launch) {
    const Tensor *result = &draws->result;
    const double first = operand_at(&draws->first, &result->shape, i);
    const double second = operand_at(&draws->second, &result->shape, i);
    if (draws->kind == DRAWS_CHECK_FINITE)
        return isfinite(first) ? NO_FAULT : fault_word(launch, i, FAULT_NO_DISTRIBUTION);
    const RandomBits bits = philox(draws->generator[0], draws->generator[1], i);
    if (draws->kind == DRAWS_UNIFORM) {
        store_uniform(result, i, first, second, bits.first);
    } else if (draws->kind == DRAWS_INTEGER) {
        const uint64_t low = (uint64_t)(int64_t)first;
        const uint64_t range = (uint64_t)(int64_t)second - low;
        store_integer(result->data, result->datatype, i, low + bits.first % range);
    } else if (draws->kind == DRAWS_NORMAL) {
        store_double(result->data, result->datatype, i, fma(second, normal_of(bits), first));
    } else {
        const double wait = -repeatable_log(fraction_of(bits.first));
        store_double(result->data, result->datatype, i, first - repeatable_log(wait));
    }
    return NO_FAULT;
}

// Makes vector loops of a formula.
#pragma once

#include "kernels/cpu/vectors.h"
#include "kernels/map.h"
#include "protocol/half.h"

typedef void FormulaFunction(const real *in, real *out, const real *p);

// What a CpuFormula's `parameters` point to.
typedef struct {
    real values[MAX_MAP_PARAMETERS];
    bool paired; // every operand is BF16, and `count` counts pairs of elements
} LoopParameters;

// Cheap formulas would spend most of their time on converting BF16 in passes of its own.
#define HAS_PAIRED_LOOP(loop) (REAL_BITS == 32 && ((loop) == LOOP_MAP || (loop) == LOOP_CHANNELS))

// Two BF16 in a word become two floats with a shift and a mask, without leaving their lane.
typedef uint32_t __attribute__((aligned(2), may_alias)) Pair;

// The arrays live here, not in the loop, where `omp simd` would give each lane a copy in memory.
FORMULA void apply_formula(FormulaFunction *formula, int input_count, int output_count,
                           const void *const *inputs, void *const *outputs, const real *parameters,
                           size_t index) {
    real in[MAX_MAP_INPUTS];
    real out[MAX_MAP_OUTPUTS];
#pragma GCC unroll 8
    for (int k = 0; k < input_count; k++) in[k] = ((const real *)inputs[k])[index];
    formula(in, out, parameters);
#pragma GCC unroll 8
    for (int k = 0; k < output_count; k++) ((real *)outputs[k])[index] = out[k];
}

// BF16 in the high half. A NaN that came of BF16 inputs has a low half of 0, and so survives.
FORMULA uint32_t rounded_bits(real value) {
    const uint32_t bits = float_bits((float)value);
    return bits + 0x7FFF + ((bits >> 16) & 1);
}

FORMULA void apply_to_pair(FormulaFunction *formula, int input_count, int output_count,
                           const void *const *inputs, void *const *outputs, const real *parameters,
                           size_t index) {
    real in[2][MAX_MAP_INPUTS];
    real out[2][MAX_MAP_OUTPUTS];
#pragma GCC unroll 8
    for (int k = 0; k < input_count; k++) {
        const uint32_t pair = ((const Pair *)inputs[k])[index];
        in[0][k] = (real)float_from_bits(pair << 16);
        in[1][k] = (real)float_from_bits(pair & 0xFFFF0000);
    }
    formula(in[0], out[0], parameters);
    formula(in[1], out[1], parameters);
#pragma GCC unroll 8
    for (int k = 0; k < output_count; k++)
        ((Pair *)outputs[k])[index] =
            rounded_bits(out[0][k]) >> 16 | (rounded_bits(out[1][k]) & 0xFFFF0000);
}

// Everything is copied to locals first, so that the compiler knows that no store changes it.
#define CPU_KERNEL(name, loop, input_count, output_count)                                          \
    CpuFormula PASS_NAME(name);                                                                    \
    void PASS_NAME(name)(const void *const *inputs, void *const *outputs, const void *parameters,  \
                         size_t count) {                                                           \
        const LoopParameters *given = parameters;                                                  \
        const void *in[input_count];                                                               \
        void *out[output_count];                                                                   \
        real p[MAX_MAP_PARAMETERS];                                                                \
        for (int k = 0; k < (input_count); k++) in[k] = inputs[k];                                 \
        for (int k = 0; k < (output_count); k++) out[k] = outputs[k];                              \
        for (int k = 0; k < MAX_MAP_PARAMETERS; k++) p[k] = given->values[k];                      \
        if (HAS_PAIRED_LOOP(loop) && given->paired) {                                              \
            FOR_VECTORS(i, count) apply_to_pair(name, input_count, output_count, in, out, p, i);   \
        } else {                                                                                   \
            FOR_VECTORS(i, count) apply_formula(name, input_count, output_count, in, out, p, i);   \
        }                                                                                          \
    }                                                                                              \
    struct name##_needs_a_semicolon

// Makes a vector loop of a formula.
#pragma once

#include "kernels/cpu/vectors.h"
#include "kernels/map.h"

typedef void FormulaFunction(const real *in, real *out, const real *p);

// The arrays live here, not in the loop, where `omp simd` would give each lane a copy in memory.
FORMULA void apply_formula(FormulaFunction *formula, int input_count, int output_count,
                           const real *const *inputs, real *const *outputs, const real *parameters,
                           size_t index) {
    real in[MAX_MAP_INPUTS];
    real out[MAX_MAP_OUTPUTS];
#pragma GCC unroll 8
    for (int k = 0; k < input_count; k++) in[k] = inputs[k][index];
    formula(in, out, parameters);
#pragma GCC unroll 8
    for (int k = 0; k < output_count; k++) outputs[k][index] = out[k];
}

// Everything is copied to locals first, so that the compiler knows that no store changes it.
#define CPU_KERNEL(name, loop, input_count, output_count)                                          \
    CpuFormula PASS_NAME(name);                                                                    \
    void PASS_NAME(name)(const void *const *inputs, void *const *outputs, const void *parameters,  \
                         size_t count) {                                                           \
        const real *in[input_count];                                                               \
        real *out[output_count];                                                                   \
        real p[MAX_MAP_PARAMETERS];                                                                \
        for (int k = 0; k < (input_count); k++) in[k] = inputs[k];                                 \
        for (int k = 0; k < (output_count); k++) out[k] = outputs[k];                              \
        for (int k = 0; k < MAX_MAP_PARAMETERS; k++) p[k] = ((const real *)parameters)[k];         \
        FOR_VECTORS(i, count) apply_formula(name, input_count, output_count, in, out, p, i);       \
    }                                                                                              \
    struct name##_needs_a_semicolon

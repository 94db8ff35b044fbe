// What an op's file includes. It writes each formula as
//
//     FORMULA void name(const real *in, real *out, const real *p)
//
// and KERNEL(name, loop, inputs, outputs) makes of it whatever the current pass needs: a vector
// loop, a set of CUDA kernels or, where OP_ROW is defined, the Formula `name_formula`.
#pragma once

#ifdef __CUDACC_RTC__
#include "kernels/math/real.h"
#define KERNEL(name, loop, inputs, outputs) struct name##_is_called_by_a_fusion
#elif defined(__CUDACC__)
#include "kernels/cuda/map_kernels.cuh"
#define KERNEL CUDA_KERNEL
#elif defined(PASS_TARGET)
#include "kernels/cpu/formula_loop.h"
#define KERNEL CPU_KERNEL
#else
#include "kernels/math/real.h"
#include "kernels/op.h"
#define OP_ROW

#ifdef WITH_CUDA
#define CUDA_PASSES_DECLARE(name) extern const CudaFormula name##_cuda_32, name##_cuda_64
#define CUDA_PASSES_TABLE(name) {&name##_cuda_32, &name##_cuda_64}
#else
#define CUDA_PASSES_DECLARE(name) extern const CudaFormula name##_cuda_none
#define CUDA_PASSES_TABLE(name) {NULL, NULL}
#endif

#define KERNEL(name, loop, inputs, outputs)                                                        \
    CPU_PASSES_DECLARE(CpuFormula, name);                                                          \
    CUDA_PASSES_DECLARE(name);                                                                     \
    static const Formula name##_formula = {                                                        \
        loop, inputs, outputs, CPU_PASSES_TABLE(name), CUDA_PASSES_TABLE(name), #name, __FILE__}

// An op has a pair of kernels for each form that a parameter chooses between, since a vector loop
// would work out every form and then select.
#define FORMULA_FOR(call, name)                                                                    \
    ((call)->backward ? &name##_backward_formula : &name##_forward_formula)
#endif

// Defines an op's row in the pass that wants it.
#ifdef OP_ROW
#define ROW(op, ...) const Op op_##op = {.name = #op, __VA_ARGS__}
#else
#define ROW(op, ...) struct op##_has_no_row_here
#endif

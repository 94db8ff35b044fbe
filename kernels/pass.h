// Code written over `real` is compiled once for each pass: a target (an instruction set, or CUDA)
// and a precision. The build sets PASS_TARGET and REAL_BITS; what a pass exports carries both in
// its name. An op's file is compiled once more with neither, for its row.
#pragma once

#ifdef __x86_64__
#define CPU_TARGETS(X, name) X(name, portable) X(name, avx2) X(name, avx512)
enum { CPU_TARGET_COUNT = 3 };
#else
#define CPU_TARGETS(X, name) X(name, portable)
enum { CPU_TARGET_COUNT = 1 };
#endif

// Tables of passes are indexed [target][precision].
enum { PRECISION_COUNT = 2 };
#define PRECISION_OF(datatype) ((datatype) == DATATYPE_FP64)

#define PASS_DECLARE(name, target) name##_##target##_32, name##_##target##_64,
#define PASS_ADDRESSES(name, target) {&name##_##target##_32, &name##_##target##_64},

// Declares what each CPU pass exports as `name`. The last declarator only ends the list.
#define CPU_PASSES_DECLARE(type, name) extern type CPU_TARGETS(PASS_DECLARE, name) name##_end
#define CPU_PASSES_TABLE(name) {CPU_TARGETS(PASS_ADDRESSES, name)}

#define PASS_PASTE(name, target, bits) name##_##target##_##bits
#define PASS_EXPAND(name, target, bits) PASS_PASTE(name, target, bits)
#define PASS_NAME(name) PASS_EXPAND(name, PASS_TARGET, REAL_BITS)

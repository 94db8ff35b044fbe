// FP32 exponentials and logarithms, good to 3e-6 of the result. CUDA's own take so many
// instructions that kernels calling them would not keep up with memory. The hardware's are accurate
// enough except where the result nears zero; a minimax polynomial serves there.
#pragma once

// These three treat subnormals as zero.
FORMULA float hardware_exp2(float x) {
    float result = 0;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

FORMULA float hardware_log2(float x) {
    float result = 0;
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

FORMULA float real_reciprocal(float x) {
    float result = 0;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

// Unlike a division, this leaves only two multiplications in the loop.
FORMULA float real_quotient(float x, float divisor) {
    const float size = fabsf(divisor);
    const float scale = size < FLT_MIN ? 0x1p24F : (size > 0x1p126F ? 0.25F : 1);
    return (x * scale) * real_reciprocal(divisor * scale);
}

// For an excess within 3/32 of zero.
FORMULA float log1p_series(float excess) {
    return excess * (1 + excess * (-0.49999785F + excess * (0.33479755F - excess * 0.25156693F)));
}

#ifdef IS_COARSE
// Shorter ones, good to 4e-5, for a fused kernel whose data is of half types.
FORMULA float exp_of_share(float x, float share) {
    return hardware_exp2(x * (share * static_cast<float>(M_LOG2E)));
}

FORMULA float real_expm1(float x) {
    return fabsf(x) < 0x1p-7F ? x * (1 + 0.5F * x) : exp_of_share(x, 1) - 1;
}

FORMULA float logarithm_from(float binary, float excess) {
    return fabsf(excess) < 0x1p-7F ? excess * (1 - 0.5F * excess)
                                   : binary * static_cast<float>(M_LN2);
}
#else
// exp(share * x), with log2(e) in two parts. `share` is a power of two.
FORMULA float exp_of_share(float x, float share) {
    return hardware_exp2(fmaf(x, share * 0x1.715476p0F, x * (share * 0x1.4ae0cp-26F)));
}

FORMULA float real_expm1(float x) {
    const float series = x * (1 + x * (0.50000028F + x * (0.16677454F + x * 0.04165923F)));
    const float direct = exp_of_share(x, 1) - 1;
    return fabsf(x) < 0.125F ? series : direct;
}

// ln(1 + excess), given its log2 as the hardware has it.
FORMULA float logarithm_from(float binary, float excess) {
    const float series = log1p_series(excess);
    const float direct = binary * static_cast<float>(M_LN2);
    return fabsf(excess) < 0.09375F ? series : direct;
}
#endif

// Squaring reaches the subnormals.
FORMULA float real_exp(float x) {
    const float root = exp_of_share(x, 0.5F);
    return __fmul_rn(root, root);
}

// exp(x) for x up to about 1, or 0 where that is subnormal.
FORMULA float real_decay(float x) {
    return hardware_exp2(x * static_cast<float>(M_LOG2E));
}

FORMULA float real_log(float x) {
    return logarithm_from(__log2f(x), x - 1);
}

FORMULA float real_log_of_normal(float x) {
    return logarithm_from(hardware_log2(x), x - 1);
}

// For an x up to 1/2. Its logarithm is far enough from zero to be had from a scaled x.
FORMULA float real_log_of_small(float x) {
    return fmaf(hardware_log2(x * 0x1p23F), static_cast<float>(M_LN2),
                static_cast<float>(-23 * M_LN2));
}

FORMULA float real_log1p(float x) {
    return logarithm_from(hardware_log2(1 + x), x);
}

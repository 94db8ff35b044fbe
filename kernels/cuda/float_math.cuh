// Shorter forms of three FP32 functions, good to 2e-6 of the result. CUDA's own take so many
// instructions that kernels calling them would not keep up with memory. The hardware's exponential
// and logarithm are accurate enough except where the result nears zero; a polynomial serves there.
#pragma once

FORMULA float real_expm1(float x) {
    const float series = x * (1 + x * (0.5F + x * (1.0F / 6 + x * (1.0F / 24 + x * (1.0F / 120)))));
    return fabsf(x) < 0.2F ? series : expf(x) - 1;
}

// ln(x), given x - 1 as well. The coefficients are a minimax fit on [-0.25, 0.25].
FORMULA float log_with_excess(float x, float excess) {
    float fit = 0.1572555155F;
    fit = fit * excess - 0.1812731326F;
    fit = fit * excess + 0.1994624436F;
    fit = fit * excess - 0.2495335191F;
    fit = fit * excess + 0.3333390057F;
    fit = fit * excess - 0.5000036955F;
    return fabsf(excess) < 0.25F ? excess * (fit * excess + 1) : __logf(x);
}

FORMULA float real_log(float x) {
    return log_with_excess(x, x - 1);
}

FORMULA float real_log1p(float x) {
    return log_with_excess(1 + x, x);
}

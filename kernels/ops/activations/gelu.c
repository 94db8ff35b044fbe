#include "kernels/math/infinity.h"
#include "kernels/math/logistic.h"
#include "kernels/ops/activation.h"

enum { APPROXIMATE };

#define DENSITY_AT_ZERO REAL(0.39894228040143267794)

// The normal distribution's density, over DENSITY_AT_ZERO.
FORMULA real bell(real x) {
    return real_decay(REAL(-0.5) * x * x);
}

// The normal distribution's mass beyond |x|. The polynomial is a minimax fit to that over bell(x),
// within 1.3e-6 of it until both underflow, and takes half of erfcf's instructions.
FORMULA real fitted_tail(real x) {
    const real t = 1 / (1 + REAL(0.2) * real_abs(x));
    real sum = REAL(0.279091954);
    sum = sum * t - REAL(0.386817794);
    sum = sum * t + REAL(0.446927173);
    sum = sum * t - REAL(0.123176991);
    sum = sum * t + REAL(0.132533196);
    sum = sum * t + REAL(0.0710929661);
    sum = sum * t + REAL(0.0803501184);
    return sum * t * bell(x);
}

FORMULA real tail_of(real x) {
    return BY_PRECISION(fitted_tail(x), real_erfc(real_abs(x) * M_SQRT1_2) / 2);
}

FORMULA real mass_below(real x) {
    return x < 0 ? tail_of(x) : 1 - tail_of(x);
}

FORMULA real value(real x, const real *p) {
    return at_least(x, 0) - at_most(real_abs(x), LARGEST_REAL) * tail_of(x);
}

FORMULA real slope(real x, const real *p) {
    return mass_below(x) + nearest_finite(x) * DENSITY_AT_ZERO * bell(x);
}

// (1 + tanh(u)) / 2 is the logistic function of 2u, and 2u = LINEAR * x + CUBIC * x^3.
#define LINEAR (4 * DENSITY_AT_ZERO)
#define CUBIC (REAL(0.044715) * LINEAR)

FORMULA Logistic tanh_gate(real x) {
    return logistic(x * (LINEAR + CUBIC * (x * x)));
}

FORMULA real tanh_value(real x, const real *p) {
    return finite_below(x) * tanh_gate(x).rising;
}

// The gate is flat long before the cube overflows, which would make NaN of that 0.
FORMULA real tanh_slope(real x, const real *p) {
    const Logistic gate = tanh_gate(x);
    const real steepness = LINEAR + 3 * CUBIC * at_most(x * x, 1000);
    return gate.rising + gate.rising * gate.falling * nearest_finite(x) * steepness;
}

ACTIVATION_KERNELS(gelu, value, slope);
ACTIVATION_KERNELS(gelu_tanh, tanh_value, tanh_slope);

#ifdef OP_ROW
static const char *const approximations[] = {"none", "tanh", NULL};

static void launch(Lane *lane, const Call *call) {
    const bool exact = call->parameters[APPROXIMATE] == 0;
    activation_launch_formula(lane, call,
                              exact ? FORMULA_FOR(call, gelu) : FORMULA_FOR(call, gelu_tanh));
}
#endif

ACTIVATION_ROW(gelu, "x times the normal distribution's mass below x", op_infer_like_input, launch,
               CHOICE_PARAMETER("approximate", 0, approximations));

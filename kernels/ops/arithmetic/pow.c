#include "kernels/ops/arithmetic.h"

// The sign is put back afterwards, since glibc's vector pow is slow for a negative base.
FORMULA real value(real a, real b) {
    const real size = real_pow(real_abs(a), b);
    const bool is_whole = real_floor(b) == b;
    const bool is_odd = is_whole & (real_floor(b / 2) != b / 2);
    const bool is_complex = (a < 0) & (a > -REAL(INFINITY)) & !is_whole;
    const real power = is_odd ? real_copysign(size, a) : size;
    return is_complex | isnan(a) | isnan(b) ? REAL(NAN) : power;
}

BINARY(pow, "a to the power b", PORT_ARITHMETIC, INTEGER_POWER);

// Division of numbers below 2^31 by one that the host knows, as a multiplication and a shift.
#pragma once

#include "kernels/cuda/cuda.cuh"

struct Divider {
    uint32_t divisor;
    uint32_t multiplier;
    uint32_t shift;

    DEVICE_MEMBER uint32_t quotient(uint32_t number) const {
        return (__umulhi(number, multiplier) + number) >> shift;
    }

    // Leaves the quotient in `number`.
    DEVICE_MEMBER uint32_t take_remainder(uint32_t &number) const {
        const uint32_t whole = number;
        number = quotient(whole);
        return whole - number * divisor;
    }
};

static inline Divider divider_by(size_t divisor) {
    const size_t power = power_of_two_from(divisor);
    return {static_cast<uint32_t>(divisor),
            static_cast<uint32_t>(((power - divisor) << 32) / max_size(divisor, 1) + 1),
            static_cast<uint32_t>(__builtin_ctzl(power))};
}

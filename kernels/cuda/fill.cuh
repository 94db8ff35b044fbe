#pragma once

#include "kernels/cuda/pack.cuh"

// Bytes to be filled, seen as the aligned packs that they touch. Elements are aligned too, so one
// pattern fits every pack.
struct Fill {
    char *data;
    size_t bytes;
    uint64_t pattern; // the element, repeated

    __host__ DEVICE_MEMBER size_t lead() const {
        return reinterpret_cast<uintptr_t>(data) % PACK_BYTES;
    }

    __host__ DEVICE_MEMBER size_t packs() const {
        return divide_up(lead() + bytes, PACK_BYTES);
    }

    // A pack beyond the last is left alone.
    DEVICE_MEMBER void write(size_t pack) const {
        const auto low = static_cast<uint32_t>(pattern);
        const auto high = static_cast<uint32_t>(pattern >> 32);
        char *to = data - lead() + pack * PACK_BYTES;
        const int first = pack == 0 ? static_cast<int>(lead()) : 0;
        const int end = elements_before(lead() + bytes, pack * PACK_BYTES, PACK_BYTES);
        if (first == 0 && end == PACK_BYTES)
            *reinterpret_cast<uint4 *>(to) = {low, high, low, high};
        else if (end > first)
            store_elements(to, first, end, {low, high, low, high});
    }
};

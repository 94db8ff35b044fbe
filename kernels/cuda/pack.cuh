// Sixteen bytes of one float type: what a thread moves with one instruction.
//
// Data that is unaligned, or that ends within a pack, is moved element by element into the same
// registers. So the arithmetic, and its result, do not depend on where a tensor lies.
#pragma once

#include "kernels/cuda/cuda.cuh"
#include "kernels/math/scalar.h"

constexpr size_t PACK_BYTES = 16;

HOST_DEVICE bool is_pack_aligned(const void *data) {
    return reinterpret_cast<uintptr_t>(data) % PACK_BYTES == 0;
}

template <Datatype TYPE>
struct Storage {
    using Bits = uint16_t;
    using Real = float;
    static constexpr Bits MINUS_INFINITY = TYPE == DATATYPE_FP16 ? 0xFC00 : 0xFF80;
};

template <>
struct Storage<DATATYPE_FP32> {
    using Bits = uint32_t;
    using Real = float;
    static constexpr Bits MINUS_INFINITY = 0xFF800000;
};

template <>
struct Storage<DATATYPE_FP64> {
    using Bits = uint64_t;
    using Real = double;
    static constexpr Bits MINUS_INFINITY = 0xFFF0000000000000;
};

// Out of line, so that the rare path costs the usual one neither registers nor code.
template <typename Bits>
static __device__ __noinline__ uint4 load_elements(const Bits *from, int first, int end,
                                                   Bits padding) {
    constexpr int SIZE = PACK_BYTES / sizeof(Bits);
    Bits elements[SIZE];
#pragma unroll
    for (int i = 0; i < SIZE; i++) elements[i] = i >= first && i < end ? from[i] : padding;
    uint4 words;
    memcpy(&words, elements, PACK_BYTES);
    return words;
}

template <typename Bits>
static __device__ __noinline__ void store_elements(Bits *to, int first, int end, uint4 words) {
    constexpr int SIZE = PACK_BYTES / sizeof(Bits);
    Bits elements[SIZE];
    memcpy(elements, &words, PACK_BYTES);
#pragma unroll
    for (int i = 0; i < SIZE; i++)
        if (i >= first && i < end) to[i] = elements[i];
}

template <Datatype TYPE>
struct alignas(PACK_BYTES) Pack {
    using Bits = typename Storage<TYPE>::Bits;
    using Real = typename Storage<TYPE>::Real;
    static constexpr int SIZE = PACK_BYTES / sizeof(Bits);

    uint32_t words[4];

    // The pack whose first element is data[index].
    DEVICE_MEMBER void load(const void *data, size_t index) {
        const uint4 loaded =
            *reinterpret_cast<const uint4 *>(static_cast<const Bits *>(data) + index);
        memcpy(words, &loaded, PACK_BYTES);
    }

    // The same for data that is touched once, which the cache may then drop first.
    DEVICE_MEMBER void load_once(const void *data, size_t index) {
        const uint4 loaded =
            __ldcs(reinterpret_cast<const uint4 *>(static_cast<const Bits *>(data) + index));
        memcpy(words, &loaded, PACK_BYTES);
    }

    DEVICE_MEMBER void store(void *data, size_t index) const {
        __stcs(reinterpret_cast<uint4 *>(static_cast<Bits *>(data) + index),
               {words[0], words[1], words[2], words[3]});
    }

    // Only its elements from `first` up to `end`.
    DEVICE_MEMBER void load_part(const void *data, size_t index, int first, int end,
                                 Bits padding = 0) {
        const uint4 loaded =
            load_elements(static_cast<const Bits *>(data) + index, first, end, padding);
        memcpy(words, &loaded, PACK_BYTES);
    }

    DEVICE_MEMBER void store_part(void *data, size_t index, int first, int end) const {
        store_elements(static_cast<Bits *>(data) + index, first, end,
                       {words[0], words[1], words[2], words[3]});
    }

    // Makes the compiler unpack again, rather than hold twice the registers meanwhile.
    DEVICE_MEMBER void forget_unpacked() {
#pragma unroll
        for (uint32_t &word : words) asm volatile("" : "+r"(word));
    }

    DEVICE_MEMBER Real operator[](int i) const {
        if constexpr (TYPE == DATATYPE_FP64) {
            return __hiloint2double(static_cast<int>(words[2L * i + 1]),
                                    static_cast<int>(words[2L * i]));
        } else if constexpr (TYPE == DATATYPE_FP32) {
            return __uint_as_float(words[i]);
        } else if constexpr (TYPE == DATATYPE_BF16) {
            return __uint_as_float(i % 2 ? words[i / 2] & 0xFFFF0000 : words[i / 2] << 16);
        } else {
            return fp16_to_float(static_cast<uint16_t>(words[i / 2] >> (i % 2 * 16)));
        }
    }

    // Element i if the pack was loaded. If not, its words must be zero, and this is `otherwise`.
    DEVICE_MEMBER Real element_or(int i, bool loaded, Real otherwise) const {
        if constexpr (TYPE == DATATYPE_BF16) {
            // The choice merges into the instruction that unpacks.
            const uint32_t filler = loaded ? 0 : __float_as_uint(otherwise);
            return __uint_as_float(i % 2 ? (words[i / 2] & 0xFFFF0000) | filler
                                         : (words[i / 2] << 16) + filler);
        } else {
            return loaded ? (*this)[i] : otherwise;
        }
    }

    // Of all their elements, leaving NaN out. Half types are compared in pairs, still packed.
    template <int COUNT>
    DEVICE Real largest_of(const Pack (&packs)[COUNT]) {
#if __CUDA_ARCH__ >= 800
        if constexpr (sizeof(Bits) == 2) {
            Pack pair = packs[0];
#pragma unroll
            for (int n = 1; n < 4 * COUNT; n++)
                pair.words[0] = larger_pair(pair.words[0], packs[n / 4].words[n % 4]);
            return fmax(pair[0], pair[1]);
        }
#endif
        Real largest = packs[0][0];
#pragma unroll
        for (int n = 1; n < COUNT * SIZE; n++) largest = fmax(largest, packs[n / SIZE][n % SIZE]);
        return largest;
    }

    DEVICE Pack of(const Real (&values)[SIZE]) {
        Pack pack;
        if constexpr (sizeof(Bits) == sizeof(Real)) {
            memcpy(pack.words, values, PACK_BYTES);
        } else {
#pragma unroll
            for (int i = 0; i < SIZE; i += 2)
                pack.words[i / 2] = round_pair(values[i], values[i + 1]);
        }
        return pack;
    }

  private:
    DEVICE uint32_t larger_pair(uint32_t a, uint32_t b) {
        if constexpr (TYPE == DATATYPE_BF16)
            asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
        else
            asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
        return a;
    }

    DEVICE uint32_t round_pair(float low, float high) {
        uint32_t word = 0;
        if constexpr (TYPE == DATATYPE_BF16) {
            const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
            memcpy(&word, &pair, sizeof word);
        } else {
            const __half2_raw pair = __floats2half2_rn(low, high);
            memcpy(&word, &pair, sizeof word);
        }
        return word;
    }
};

// How many of `size` elements from `index` lie before `count`.
DEVICE int elements_before(size_t count, size_t index, int size) {
    return index < count ? static_cast<int>(min_size(count - index, static_cast<size_t>(size))) : 0;
}

// One element of a float type that is known only at run time.
template <typename Real>
DEVICE Real load_real(const void *data, Datatype datatype, size_t index) {
    if (datatype == DATATYPE_FP64)
        return static_cast<Real>(static_cast<const double *>(data)[index]);
    return load_float(data, datatype, index);
}

template <typename Real>
DEVICE void store_real(void *data, Datatype datatype, size_t index, Real value) {
    if (datatype == DATATYPE_FP64)
        static_cast<double *>(data)[index] = value;
    else
        store_float(data, datatype, index, static_cast<float>(value));
}

// A number in both precisions, so that no thread has to convert it.
struct EitherReal {
    float single;
    double wide;

    template <typename Real>
    DEVICE_MEMBER Real as() const {
        if constexpr (sizeof(Real) == sizeof(float))
            return single;
        else
            return wide;
    }
};

static inline EitherReal either_real(double value) {
    return {static_cast<float>(value), value};
}

// kernel<TYPE> for a float type that is known only at run time.
#define FLOAT_KERNEL(kernel, datatype)                                                             \
    ((datatype) == DATATYPE_FP64   ? kernel<DATATYPE_FP64>                                         \
     : (datatype) == DATATYPE_FP32 ? kernel<DATATYPE_FP32>                                         \
     : (datatype) == DATATYPE_FP16 ? kernel<DATATYPE_FP16>                                         \
                                   : kernel<DATATYPE_BF16>)

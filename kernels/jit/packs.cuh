// How a thread loads, stores and converts its elements.
#pragma once

#include "kernels/jit/tile.cuh"

// Each type converts to and from the words of a pack.
struct Bool {
    using Bits = unsigned char;

    static INLINE real get(const unsigned *words, int i) {
        return (words[i / 4] >> (i % 4 * 8) & 0xFF) != 0;
    }

    static INLINE unsigned word(const real *values, int w) {
        unsigned word = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) word |= values[4 * w + i] != 0 ? 1U << (8 * i) : 0;
        return word;
    }
};

struct Fp16 {
    using Bits = unsigned short;

    static INLINE real get(const unsigned *words, int i) {
        float value = 0;
        asm("cvt.f32.f16 %0, %1;"
            : "=f"(value)
            : "h"(static_cast<Bits>(words[i / 2] >> (i % 2 * 16))));
        return value;
    }

    static INLINE unsigned half(float value) {
        Bits bits = 0;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
    }

    static INLINE unsigned word(const real *values, int w) {
        const auto low = static_cast<float>(values[2 * w]);
        const auto high = static_cast<float>(values[2 * w + 1]);
#if __CUDA_ARCH__ >= 800
        unsigned word = 0;
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
        return word;
#else
        return half(high) << 16 | half(low);
#endif
    }
};

struct Bf16 {
    using Bits = unsigned short;

    static INLINE real get(const unsigned *words, int i) {
        return __uint_as_float(i % 2 ? words[i / 2] & 0xFFFF0000 : words[i / 2] << 16);
    }

    static INLINE unsigned half(float value) {
        const unsigned bits = __float_as_uint(value);
        return isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    }

    static INLINE unsigned word(const real *values, int w) {
        const auto low = static_cast<float>(values[2 * w]);
        const auto high = static_cast<float>(values[2 * w + 1]);
#if __CUDA_ARCH__ >= 800
        unsigned word = 0;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
        return word;
#else
        return half(high) << 16 | half(low);
#endif
    }
};

struct Fp32 {
    using Bits = unsigned;

    static INLINE real get(const unsigned *words, int i) {
        return __uint_as_float(words[i]);
    }

    static INLINE unsigned word(const real *values, int w) {
        return __float_as_uint(static_cast<float>(values[w]));
    }
};

struct Fp64 {
    using Bits = unsigned long long;

    static INLINE real get(const unsigned *words, int i) {
        return static_cast<real>(
            __hiloint2double(static_cast<int>(words[2 * i + 1]), static_cast<int>(words[2 * i])));
    }

    static INLINE unsigned word(const real *values, int w) {
        return static_cast<unsigned>(w % 2 ? __double2hiint(values[w / 2])
                                           : __double2loint(values[w / 2]));
    }
};

template <typename Type>
INLINE real rounded(real value) {
    const real pair[] = {0, value};
    const unsigned word = Type::word(pair, 0);
    return Type::get(&word, 1);
}

template <typename Type>
INLINE real load_one(const Word &input, size_t index) {
    const unsigned long long bits = static_cast<const typename Type::Bits *>(input.input)[index];
    const unsigned words[] = {static_cast<unsigned>(bits), static_cast<unsigned>(bits >> 32)};
    return Type::get(words, 0);
}

template <typename Type>
INLINE void store_one(const Word &output, size_t index, real value) {
    using Bits = typename Type::Bits;
    const real values[] = {value, 0, 0, 0};
    unsigned long long bits = Type::word(values, 0);
    if (sizeof(Bits) == 8) bits |= 0ULL + Type::word(values, 1) << 32;
    static_cast<Bits *>(output.output)[index] = static_cast<Bits>(bits);
}

template <int COUNT>
struct Words {
    unsigned items[COUNT];
};

// Data that is unaligned, or that ends within a pack, goes element by element through the same
// registers. So results do not depend on where a tensor lies. Out of line, since it is rare.
template <typename Bits, int COUNT>
__device__ __noinline__ Words<COUNT> load_elements(const Bits *from, int count) {
    Bits elements[LANES];
    FOR_LANES(i) elements[i] = i < count ? from[i] : 0;
    Words<COUNT> words;
    memcpy(&words, elements, sizeof words);
    return words;
}

template <typename Bits, int COUNT>
__device__ __noinline__ void store_elements(Bits *to, int count, Words<COUNT> words) {
    Bits elements[LANES];
    memcpy(elements, &words, sizeof words);
    FOR_LANES(i)
        if (i < count) to[i] = elements[i];
}

// From an input of `length` elements that begins again where it ends.
template <typename Bits, int COUNT>
__device__ __noinline__ Words<COUNT> load_round(const Bits *input, size_t length, size_t at) {
    Bits elements[LANES];
    FOR_LANES(i) {
        elements[i] = input[at];
        at = at + 1 < length ? at + 1 : 0;
    }
    Words<COUNT> words;
    memcpy(&words, elements, sizeof words);
    return words;
}

template <typename Type>
struct Pack {
    using Bits = typename Type::Bits;
    static constexpr int COUNT = LANES * sizeof(Bits) / 4;

    Words<COUNT> words;

    INLINE real operator[](int i) const {
        return Type::get(words.items, i);
    }

    // The cache may drop first what `IS_READ_ONCE`.
    template <bool IS_READ_ONCE>
    INLINE void load_whole(const Bits *from) {
        unsigned *w = words.items;
#define LOAD_WORDS(shape, ...)                                                                     \
    if (IS_READ_ONCE)                                                                              \
        asm volatile("ld.global.cs" shape : __VA_ARGS__ : "l"(from));                              \
    else                                                                                           \
        asm volatile("ld.global" shape : __VA_ARGS__ : "l"(from))
        if constexpr (COUNT == 1) {
            LOAD_WORDS(".b32 %0, [%1];", "=r"(w[0]));
        } else if constexpr (COUNT == 2) {
            LOAD_WORDS(".v2.b32 {%0, %1}, [%2];", "=r"(w[0]), "=r"(w[1]));
        } else {
#pragma unroll
            for (int i = 0; i < COUNT; i += 4, w += 4, from += 16 / sizeof(Bits))
                LOAD_WORDS(".v4.b32 {%0, %1, %2, %3}, [%4];", "=r"(w[0]), "=r"(w[1]), "=r"(w[2]),
                           "=r"(w[3]));
        }
#undef LOAD_WORDS
    }

    template <bool IS_READ_ONCE, bool IS_WHOLE>
    INLINE void load(const Tile &tile, int pack, const Word &input, size_t first) {
        const Bits *from = static_cast<const Bits *>(input.input) + first + tile.offset(pack);
        if (!tile.has(pack)) return;
        if (IS_WHOLE)
            load_whole<IS_READ_ONCE>(from);
        else
            words = load_elements<Bits, COUNT>(from, tile.lanes(pack));
    }

    // For joined rows, from an input whose rows repeat.
    INLINE void load_repeating(const Tile &tile, int pack, const Word *input, size_t first) {
        if (!tile.has(pack)) return;
        const auto *from = static_cast<const Bits *>(input->input);
        const size_t length = input[2].size * tile.columns();
        const size_t at = (first + tile.offset(pack)) % length;
        if (tile.walk.is_aligned && length % LANES == 0)
            load_whole<false>(from + at);
        else
            words = load_round<Bits, COUNT>(from, length, at);
    }

    static INLINE void store(const Tile &tile, int pack, const Word &output, const Lanes &values) {
        Bits *to = static_cast<Bits *>(output.output) + tile.first + tile.offset(pack);
        Words<COUNT> words;
        unsigned *w = words.items;
#pragma unroll
        for (int i = 0; i < COUNT; i++) w[i] = Type::word(values, i);
        if (!tile.is_whole) {
            store_elements(to, tile.lanes(pack), words);
        } else if constexpr (COUNT == 1) {
            asm volatile("st.global.cs.b32 [%0], %1;" ::"l"(to), "r"(w[0]));
        } else if constexpr (COUNT == 2) {
            asm volatile("st.global.cs.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(w[0]), "r"(w[1]));
        } else {
#pragma unroll
            for (int i = 0; i < COUNT; i += 4, to += 16 / sizeof(Bits))
                asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(w[i]),
                             "r"(w[i + 1]), "r"(w[i + 2]), "r"(w[i + 3]));
        }
    }
};

template <typename Type>
INLINE void prefetch(const Word &input, size_t index) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(
        static_cast<const typename Type::Bits *>(input.input) + index));
}

// A team that computes for long on each tile has the memory fetch its next one meanwhile.
template <typename Type>
INLINE void prefetch_elements(const Tile &tile, const Word &input, size_t ahead) {
    if (tile.first + ahead + tile.offset(PACKS - 1) >= tile.walk.count) return;
    FOR_PACKS(k) if (tile.has(k)) prefetch<Type>(input, tile.first + ahead + tile.offset(k));
}

template <typename Type>
INLINE void prefetch_row(const Tile &tile, const Word &input) {
    if (tile.row + tile.walk.step < tile.walk.rows)
        prefetch<Type>(input, tile.row + tile.walk.step);
}

// A thread's share of a fusion, and how it moves data. The source that includes this first defines
// LANES, the elements of a pack; PACKS, those that a thread has of a tile; HOLDS_ROWS; and IS_FLAT,
// for a walk that has no rows of its own, and is cut into some.
#pragma once

#include "kernels/jit/arguments.h"
#include "kernels/jit/prelude.cuh"
#include "kernels/math/elementary.h"

#define INLINE __device__ __forceinline__
#define FOR_PACKS(k) _Pragma("unroll") for (int k = 0; k < PACKS; k++)
#define FOR_LANES(i) _Pragma("unroll") for (int i = 0; i < LANES; i++)

using Lanes = real[LANES];

INLINE real number(const Word &word) {
    return BY_PRECISION(word.single, word.wide);
}

// As in kernels/cuda/cuda.cuh.
INLINE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    if (gridDim.x <= 256) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

struct Tile {
    const Walk &walk;
    unsigned team; // its size
    unsigned member;
    unsigned place; // of the team, in its block
    unsigned piece; // of the row
    size_t step;    // in rows
    size_t row;
    size_t column; // of the thread's first element
    size_t first;  // that element's place in the walk
    int left;      // the elements from there to the end of the tile
    bool is_whole; // each of the thread's packs is aligned and full, or is past the end
    int parity = 0;

    INLINE explicit Tile(const Walk &given) : walk(given) {
        team = IS_FLAT ? FLAT_TEAM : 1U << walk.team_bits;
        member = IS_FLAT ? threadIdx.x : threadIdx.x & (team - 1);
        place = IS_FLAT ? 0 : threadIdx.x >> walk.team_bits;
        const unsigned teams = IS_FLAT ? 1 : blockDim.x >> walk.team_bits;
        row = size_t{blockIdx.x} * teams + place;
        step = size_t{gridDim.x} * teams;
        piece = 0;
        if (is_cut()) {
            piece = static_cast<unsigned>(row % walk.pieces);
            row /= walk.pieces;
            step /= walk.pieces;
        }
        column = size_t{piece} * walk.tiles * width() + member * LANES;
        measure();
    }

    INLINE bool is_cut() const {
        return !IS_FLAT && !HOLDS_ROWS && walk.pieces > 1;
    }

    INLINE unsigned width() const {
        return team * (PACKS * LANES);
    }

    INLINE size_t columns() const {
        return IS_FLAT ? width() : walk.columns;
    }

    INLINE void measure() {
        first = row * columns() + column;
        if (HOLDS_ROWS) {
            left = has_row() ? static_cast<int>(walk.columns) - static_cast<int>(column) : 0;
        } else {
            const auto rest =
                static_cast<long long>(IS_FLAT ? walk.count - first : walk.columns - column);
            left = IS_FLAT || has_row() ? static_cast<int>(min(rest, 0LL + width())) : 0;
        }
        is_whole = walk.is_aligned && (!IS_FLAT || left % LANES == 0);
    }

    // The same for all threads that may wait for one another.
    INLINE bool goes_on() const {
        return is_cut() ? has_row() : row - place < walk.rows;
    }

    // To the next tile of the piece.
    INLINE void go_along() {
        column += width();
        measure();
    }

    INLINE void advance() {
        row += step;
        parity ^= 1;
        measure();
    }

    INLINE bool has_row() const {
        return row < walk.rows;
    }

    // Whether this thread stands for its row.
    INLINE bool leads_row() const {
        return member == 0 && has_row();
    }

    // From the thread's first element to a pack's.
    INLINE int offset(int pack) const {
        return pack * static_cast<int>(team) * LANES;
    }

    // The pack's elements that exist, or more than LANES.
    INLINE int lanes(int pack) const {
        return left - offset(pack);
    }

    INLINE bool has(int pack) const {
        return lanes(pack) > 0;
    }

    // Where the thread's first element lies in an input whose rows repeat.
    INLINE size_t repeating(const Word *input) const {
        return row % input[2].size * columns() + column;
    }

    // The same in one that has a value for each row, or for each run of rows.
    INLINE size_t own_row() const {
        return min(row, walk.rows - 1);
    }

    INLINE size_t shared_row(const Word *input) const {
        return own_row() / input[1].size % input[2].size;
    }
};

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

// A team that computes for long on each row has the memory fetch its next one meanwhile.
template <typename Type>
INLINE void prefetch_elements(const Tile &tile, const Word &input) {
    const auto *next = static_cast<const typename Type::Bits *>(input.input) + tile.first +
                       tile.step * tile.columns();
    if (tile.row + tile.step >= tile.walk.rows) return;
    FOR_PACKS(k)
    if (tile.has(k)) asm volatile("prefetch.global.L2 [%0];" ::"l"(next + tile.offset(k)));
}

template <typename Type>
INLINE void prefetch_row(const Tile &tile, const Word &input) {
    const auto *next = static_cast<const typename Type::Bits *>(input.input) + tile.row + tile.step;
    if (tile.row + tile.step < tile.walk.rows) asm volatile("prefetch.global.L2 [%0];" ::"l"(next));
}

// The bits of ACCEPTED are those of kernels/elementwise.h.
template <unsigned ACCEPTED>
INLINE real compare(real a, real b) {
    return (ACCEPTED & 1 && a < b) | (ACCEPTED & 2 && a == b) | (ACCEPTED & 4 && a > b) |
           (ACCEPTED & 8 && (isnan(a) | isnan(b)));
}

template <unsigned ACCEPTED>
INLINE real combine(real a, real b) {
    const bool first = a != 0;
    const bool second = b != 0;
    return (ACCEPTED & 1 && !(first | second)) | (ACCEPTED & 2 && first != second) |
           (ACCEPTED & 4 && (first & second));
}

INLINE real quick_quotient(real a, real b) {
    return a / b;
}

INLINE real choose(real condition, real a, real b) {
    return condition != 0 ? a : b;
}

template <void FUNCTION(const real *, real *, const real *), int OUTPUT>
INLINE real apply(const real (&in)[5], const real *parameters) {
    real out[3];
    FUNCTION(in, out, parameters);
    return out[OUTPUT];
}

// What map.cu hands to a formula's kernels.
#pragma once

#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/reduce.cuh"

// An input that is the same for every element.
struct FixedInput {
    const void *data; // NULL: the constant
    Datatype datatype;
    EitherReal constant;

    template <typename Real>
    DEVICE_MEMBER Real value(size_t index = 0) const {
        return data ? load_real<Real>(data, datatype, index) : constant.as<Real>();
    }
};

// Element i is data[i + (i / run) * gap]. The gap is negative, modulo 2^64, where rows repeat.
struct PackedOperand {
    void *data; // NULL: a fixed input, or an output that is dropped
    size_t gap;
};

// Operands of one type, each dense or in rows of whole packs.
struct PackedMap {
    size_t count;
    size_t run; // 0: no operand has gaps
    bool aligned;
    PackedOperand inputs[MAX_MAP_INPUTS];
    PackedOperand outputs[MAX_MAP_OUTPUTS];
    FixedInput fixed[MAX_MAP_INPUTS];
    EitherReal parameters[MAX_MAP_PARAMETERS];
    GridSum sum;
};

// Blocks that end soon keep memory busiest, but a sum has more to pay for each trip.
HOST_DEVICE constexpr int packs_per_thread(size_t element_size, int input_count, bool sums) {
    return element_size == 2 && input_count > 1 && !sums ? 1 : 2;
}

// Terms are scaled by this before they are added in FP32, so that thousands cannot overflow.
HOST_DEVICE constexpr double term_weight(size_t real_size) {
    return real_size == sizeof(float) ? 0x1p-13 : 1;
}

// The tensor is seen as rows of `period` elements, after which the channels repeat. A thread takes
// one pack of columns down a band of rows, so it looks its channels up once. For a sum, several
// layers of a block's threads share those rows: blocks end soon, and still leave few partial sums.
struct BandLayout {
    size_t channels;
    size_t inner;
    size_t period;
    unsigned layers;
    unsigned width; // a layer's threads, a power of two
    size_t blocks_across;
    size_t band_rows;
    size_t bands;
    bool folded; // a pack's columns share one partial sum, of [bands, period]
};

// For long runs of one channel. A warp takes a piece of a run, and leaves one partial sum. A run's
// pieces start at the multiple of RUN_ALIGNMENT before it, so that loads do not straddle lines.
struct RunLayout {
    size_t channels;
    size_t inner;
    size_t runs;
    size_t pieces; // to a run
    size_t piece_length;
};

constexpr size_t RUN_ALIGNMENT = 32;
constexpr int RUN_PACKS = 2;

template <typename Layout>
struct ChannelMap {
    PackedMap map;
    Layout layout;
    void *partial_sums; // in the computed type; NULL if not wanted
};

struct StridedMap {
    size_t count;
    Shape shape;
    Operand inputs[MAX_MAP_INPUTS];
    Operand outputs[MAX_MAP_OUTPUTS];
    EitherReal parameters[MAX_MAP_PARAMETERS];
    GridSum sum;
};

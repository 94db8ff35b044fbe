// The kernels of a formula that has a learned value for each channel.
#pragma once

#include "kernels/cuda/tile.cuh"

template <Datatype TYPE, int SIZE>
DEVICE void look_up_channels(const ChannelMap<BandLayout> &job, size_t column,
                             real (&values)[SIZE]) {
    const BandLayout &layout = job.layout;
    const auto inner = static_cast<unsigned>(layout.inner); // a longer one makes runs
    auto within = static_cast<unsigned>(column % layout.inner);
    size_t channels[SIZE] = {column / layout.inner % layout.channels};
#pragma unroll
    for (int i = 1; i < SIZE; i++) {
        within = within + 1 < inner ? within + 1 : 0;
        const size_t channel = channels[i - 1] + (within == 0);
        channels[i] = channel == layout.channels ? 0 : channel;
    }
    // With the type known, no load waits for the one before.
    const FixedInput &learned = job.map.fixed[CHANNEL_INPUT];
    if (learned.data && learned.datatype == TYPE) {
#pragma unroll
        for (int i = 0; i < SIZE; i++) values[i] = load_real<real>(learned.data, TYPE, channels[i]);
    } else {
#pragma unroll
        for (int i = 0; i < SIZE; i++) values[i] = learned.value<real>(channels[i]);
    }
}

// The first layer gets the sums of all.
template <int SIZE>
DEVICE void add_layers(unsigned width, real (&sums)[SIZE]) {
    __shared__ real layers[SIZE][BLOCK];
#pragma unroll
    for (int i = 0; i < SIZE; i++) layers[i][threadIdx.x] = sums[i];
    __syncthreads();
    for (unsigned other = threadIdx.x + width; threadIdx.x < width && other < BLOCK; other += width)
#pragma unroll
        for (int i = 0; i < SIZE; i++) sums[i] += layers[i][other];
}

template <int SIZE>
DEVICE void leave_partial_sums(const ChannelMap<BandLayout> &job, size_t position,
                               const real (&sums)[SIZE]) {
    real *partial_sums = static_cast<real *>(job.partial_sums);
    real total = 0;
#pragma unroll
    for (int i = 0; i < SIZE; i++) {
        if (!job.layout.folded) partial_sums[position + static_cast<size_t>(i)] = sums[i];
        total += sums[i];
    }
    if (job.layout.folded) partial_sums[position / SIZE] = total;
}

template <typename F, Datatype TYPE>
__global__
__launch_bounds__(BLOCK) void band_map(const __grid_constant__ ChannelMap<BandLayout> job) {
    await_earlier_kernels();
    constexpr int SIZE = Pack<TYPE>::SIZE;
    constexpr int PACKS = packs_per_thread(PACK_BYTES / SIZE, F::INPUTS - 1, false);
    const BandLayout &layout = job.layout;
    const unsigned across = static_cast<unsigned>(layout.blocks_across);
    const unsigned width = F::LOOP == LOOP_CHANNEL_SUM ? layout.width : BLOCK;
    const unsigned layer = threadIdx.x >> (__ffs(static_cast<int>(width)) - 1);
    const size_t column =
        (size_t{blockIdx.x % across} * width + (threadIdx.x & (width - 1))) * SIZE;
    const size_t band = blockIdx.x / across;
    const size_t band_length = layout.band_rows * layout.period;
    const size_t end =
        column < layout.period ? min_size(job.map.count, (band + 1) * band_length) : 0;
    const size_t spacing = layout.layers * layout.period;
    const Parameters parameters(job.map.parameters);
    real learned[SIZE];
    look_up_channels<TYPE>(job, column, learned);

    real sums[SIZE] = {};
    for (size_t first = band * band_length + layer * layout.period + column; first < end;
         first += PACKS * spacing)
        Tile<F, TYPE, PACKS>(job.map, first, spacing, 0, end)
            .apply(
                parameters, [&](int, int i) { return learned[i]; },
                [&](int i, real term) { sums[i] += term; });
    if (F::LOOP != LOOP_CHANNEL_SUM || !job.partial_sums) return;
    add_layers(width, sums);
    if (threadIdx.x < width && column < layout.period)
        leave_partial_sums(job, band * layout.period + column, sums);
}

template <typename F, Datatype TYPE>
__global__
__launch_bounds__(BLOCK) void run_map(const __grid_constant__ ChannelMap<RunLayout> job) {
    await_earlier_kernels();
    constexpr size_t SIZE = Pack<TYPE>::SIZE;
    constexpr size_t SPACING = WARP * SIZE;
    const RunLayout &layout = job.layout;
    const size_t piece = (size_t{blockIdx.x} * BLOCK + threadIdx.x) / WARP;
    const size_t run = piece / layout.pieces;
    if (run >= layout.runs) return;
    const size_t begin = run * layout.inner;
    const size_t start =
        begin / RUN_ALIGNMENT * RUN_ALIGNMENT + piece % layout.pieces * layout.piece_length;
    const size_t end = min_size(start + layout.piece_length, begin + layout.inner);
    const Parameters parameters(job.map.parameters);
    const real learned = job.map.fixed[CHANNEL_INPUT].value<real>(run % layout.channels);

    real sum = 0;
    const auto channel = [&](int, int) { return learned; };
    const auto add = [&](int, real term) { sum += term; };
    for (size_t first = start + threadIdx.x % WARP * SIZE; first < end;
         first += RUN_PACKS * SPACING) {
        const Tile<F, TYPE, RUN_PACKS> tile(job.map, first, SPACING, begin, end);
        // A formula that chooses by this sign is compiled once for each, without the other's work.
        if (learned < 0) // NOLINT(bugprone-branch-clone)
            tile.apply(parameters, channel, add);
        else
            tile.apply(parameters, channel, add);
    }
    if (F::LOOP != LOOP_CHANNEL_SUM || !job.partial_sums) return;
    sum = warp_sum(sum);
    if (threadIdx.x % WARP == 0) static_cast<real *>(job.partial_sums)[piece] = sum;
}

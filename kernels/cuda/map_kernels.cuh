// Makes CUDA kernels of a formula.
#pragma once

#include "kernels/cuda/tile.cuh"

template <typename F, Datatype TYPE>
__global__ __launch_bounds__(BLOCK) void packed_map(const __grid_constant__ PackedMap map) {
    await_earlier_kernels();
    constexpr int PACKS =
        packs_per_thread(PACK_BYTES / Pack<TYPE>::SIZE, F::INPUTS, F::LOOP == LOOP_SUM);
    constexpr size_t SPACING = size_t{BLOCK} * Pack<TYPE>::SIZE;
    const Parameters parameters(map.parameters);
    real fixed[F::INPUTS] = {};
#pragma unroll
    for (int k = 1; k < F::INPUTS; k++) fixed[k] = map.fixed[k].template value<real>();

    double sum = 0;
    size_t first = blockIdx.x * (PACKS * SPACING) + threadIdx.x * Pack<TYPE>::SIZE;
    for (; first < map.count; first += gridDim.x * (PACKS * SPACING)) {
        real terms = 0;
        Tile<F, TYPE, PACKS>(map, first, SPACING, map.count)
            .apply(
                parameters, [&](int k, int) { return fixed[k]; },
                [&](int, real term) { terms += term; });
        if (F::LOOP == LOOP_MAP) return; // its grid has a block for every tile
        sum += static_cast<double>(terms);
    }
    if (F::LOOP == LOOP_SUM && map.sum.result) map.sum.add(sum / static_cast<double>(TERM_WEIGHT));
}

template <int SIZE>
DEVICE void look_up_channels(const ChannelMap &job, size_t column, real (&values)[SIZE]) {
    const ChannelLayout &layout = job.layout;
    size_t within = column % layout.inner;
    size_t channel = column / layout.inner % layout.channels;
#pragma unroll
    for (int i = 0; i < SIZE; i++) {
        const bool is_new = i == 0 || within == 0;
        values[i] = is_new ? job.map.fixed[CHANNEL_INPUT].value<real>(channel) : values[i - 1];
        if (++within < layout.inner) continue;
        within = 0;
        channel = channel + 1 < layout.channels ? channel + 1 : 0;
    }
}

template <int SIZE>
DEVICE void leave_partial_sums(const ChannelMap &job, size_t position, const real (&sums)[SIZE]) {
    real *partial_sums = static_cast<real *>(job.partial_sums);
    const unsigned folded = job.layout.folded;
    real total = 0;
#pragma unroll
    for (int i = 0; i < SIZE; i++) {
        if (folded == 1) partial_sums[position + static_cast<size_t>(i)] = sums[i];
        total += sums[i];
    }
    if (folded == SIZE) partial_sums[position / SIZE] = total;
    if (folded != WARP * SIZE) return;
    total = warp_sum(total);
    if (threadIdx.x % WARP == 0) partial_sums[position / (WARP * SIZE)] = total;
}

template <typename F, Datatype TYPE>
__global__ __launch_bounds__(BLOCK) void channel_map(const __grid_constant__ ChannelMap job) {
    await_earlier_kernels();
    constexpr int SIZE = Pack<TYPE>::SIZE;
    constexpr int PACKS = packs_per_thread(PACK_BYTES / SIZE, F::INPUTS - 1, false);
    const ChannelLayout &layout = job.layout;
    const unsigned across = static_cast<unsigned>(layout.blocks_across);
    const size_t column = (size_t{blockIdx.x % across} * BLOCK + threadIdx.x) * SIZE;
    if (column >= layout.period) return;
    const size_t band = blockIdx.x / across;
    const size_t band_length = layout.band_rows * layout.period;
    const size_t end = min_size(job.map.count, (band + 1) * band_length);
    const Parameters parameters(job.map.parameters);
    real learned[SIZE];
    look_up_channels(job, column, learned);

    real sums[SIZE] = {};
    for (size_t first = band * band_length + column; first < end; first += PACKS * layout.period)
        Tile<F, TYPE, PACKS>(job.map, first, layout.period, end)
            .apply(
                parameters, [&](int, int i) { return learned[i]; },
                [&](int i, real term) { sums[i] += term; });
    if (F::LOOP == LOOP_CHANNEL_SUM && job.partial_sums)
        leave_partial_sums(job, band * layout.period + column, sums);
}

// Out of line: its divisions are most of the strided kernel's code.
static __device__ __noinline__ __attribute__((unused)) size_t strided_offset(const Operand &operand,
                                                                             const Shape &shape,
                                                                             size_t index) {
    return operand_offset(&operand, &shape, index);
}

template <typename F>
__global__ __launch_bounds__(BLOCK) void strided_map(const __grid_constant__ StridedMap map) {
    await_earlier_kernels();
    const Parameters parameters(map.parameters);
    double sum = 0;
    FOR_GRID(index, map.count) {
        real in[F::INPUTS];
        real out[F::OUTPUTS];
#pragma unroll
        for (int k = 0; k < F::INPUTS; k++) {
            const Operand &input = map.inputs[k];
            in[k] = input.data ? load_real<real>(input.data, input.datatype,
                                                 strided_offset(input, map.shape, index))
                               : static_cast<real>(input.constant);
        }
        F::apply(in, out, parameters.values);
#pragma unroll
        for (int k = 0; k < F::OUTPUTS; k++) {
            const Operand &output = map.outputs[k];
            if (output.data)
                store_real(output.data, output.datatype, strided_offset(output, map.shape, index),
                           out[k]);
        }
        sum += static_cast<double>(out[0]);
    }
    if (F::LOOP == LOOP_SUM && map.sum.result) map.sum.add(sum);
}

template <typename F, Datatype TYPE>
static const void *packed_kernel() {
    if constexpr (sizeof(typename Storage<TYPE>::Real) != sizeof(real))
        return nullptr;
    else if constexpr (Tile<F, TYPE, 1>::HAS_CHANNELS)
        return reinterpret_cast<const void *>(channel_map<F, TYPE>);
    else
        return reinterpret_cast<const void *>(packed_map<F, TYPE>);
}

template <typename F>
static CudaFormula kernels_of() noexcept {
    CudaFormula kernels = {};
    kernels.packed[DATATYPE_FP16] = packed_kernel<F, DATATYPE_FP16>();
    kernels.packed[DATATYPE_BF16] = packed_kernel<F, DATATYPE_BF16>();
    kernels.packed[DATATYPE_FP32] = packed_kernel<F, DATATYPE_FP32>();
    kernels.packed[DATATYPE_FP64] = packed_kernel<F, DATATYPE_FP64>();
    if constexpr (F::LOOP == LOOP_MAP || F::LOOP == LOOP_SUM)
        kernels.strided = reinterpret_cast<const void *>(strided_map<F>);
    return kernels;
}

#define CUDA_KERNEL(name, loop, input_count, output_count)                                         \
    struct PASS_NAME(name##_formula) {                                                             \
        static constexpr LoopKind LOOP = loop;                                                     \
        static constexpr int INPUTS = input_count;                                                 \
        static constexpr int OUTPUTS = output_count;                                               \
        DEVICE void apply(const real *in, real *out, const real *p) {                              \
            name(in, out, p);                                                                      \
        }                                                                                          \
    };                                                                                             \
    extern "C" const CudaFormula PASS_NAME(name) = kernels_of<PASS_NAME(name##_formula)>()

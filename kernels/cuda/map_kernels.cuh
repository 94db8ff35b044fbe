// Makes CUDA kernels of a formula.
#pragma once

#include "kernels/cuda/channel_kernels.cuh"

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
        Tile<F, TYPE, PACKS>(map, first, SPACING, 0, map.count)
            .apply(
                parameters, [&](int k, int) { return fixed[k]; },
                [&](int, real term) { terms += term; });
        if (F::LOOP == LOOP_MAP) return; // its grid has a block for every tile
        sum += static_cast<double>(terms);
    }
    if (F::LOOP == LOOP_SUM && map.sum.result) map.sum.add(sum / static_cast<double>(TERM_WEIGHT));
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
static void add_packed_kernels(CudaFormula *kernels) {
    if constexpr (sizeof(typename Storage<TYPE>::Real) != sizeof(real)) {
        return;
    } else if constexpr (Tile<F, TYPE, 1>::HAS_CHANNELS) {
        kernels->packed[TYPE] = reinterpret_cast<const void *>(band_map<F, TYPE>);
        kernels->runs[TYPE] = reinterpret_cast<const void *>(run_map<F, TYPE>);
    } else {
        kernels->packed[TYPE] = reinterpret_cast<const void *>(packed_map<F, TYPE>);
    }
}

template <typename F>
static CudaFormula kernels_of() noexcept {
    CudaFormula kernels = {};
    add_packed_kernels<F, DATATYPE_FP16>(&kernels);
    add_packed_kernels<F, DATATYPE_BF16>(&kernels);
    add_packed_kernels<F, DATATYPE_FP32>(&kernels);
    add_packed_kernels<F, DATATYPE_FP64>(&kernels);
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

// What the kernels of convolutions and poolings share.
#pragma once

#include "kernels/cuda/pack.cuh"

extern "C" {
#include "kernels/convolution.h"
#include "kernels/pooling.h"
}

// The neighbouring channels of one pixel that a thread takes: a pack of them, or one.
template <Datatype TYPE, bool PACKED>
struct Channels {
    using Real = typename Storage<TYPE>::Real;
    static constexpr int SIZE = PACKED ? Pack<TYPE>::SIZE : 1;

    Real at[SIZE];

    DEVICE Channels of(const Pack<TYPE> &pack) {
        Channels channels;
#pragma unroll
        for (int i = 0; i < SIZE; i++) channels.at[i] = pack[i];
        return channels;
    }

    DEVICE Channels of(const void *data, size_t index) {
        if constexpr (PACKED) {
            Pack<TYPE> pack;
            pack.load(data, index);
            return of(pack);
        } else {
            return {{load_real<Real>(data, TYPE, index)}};
        }
    }

    // With no branch, so that several loads can be on their way at once.
    DEVICE Channels of_or_zero(const void *data, size_t index, bool exists) {
        if constexpr (PACKED) {
            Pack<TYPE> pack = {};
            if (exists) pack.load(data, index);
            return of(pack);
        } else {
            return exists ? of(data, index) : all(0);
        }
    }

    DEVICE Channels all(Real value) {
        Channels channels;
#pragma unroll
        for (Real &each : channels.at) each = value;
        return channels;
    }

    DEVICE_MEMBER void add(const Channels &other) {
#pragma unroll
        for (int i = 0; i < SIZE; i++) at[i] += other.at[i];
    }

    // NaN goes through.
    DEVICE_MEMBER void clamp(Real lowest, Real highest) {
#pragma unroll
        for (Real &each : at) {
            each = each < lowest ? lowest : each;
            each = each > highest ? highest : each;
        }
    }

    // The next layer reads it soon, so the cache should keep it.
    DEVICE_MEMBER void store(void *data, size_t index) const {
        if constexpr (PACKED)
            *reinterpret_cast<Pack<TYPE> *>(static_cast<typename Storage<TYPE>::Bits *>(data) +
                                            index) = Pack<TYPE>::of(at);
        else
            store_real(data, TYPE, index, at[0]);
    }
};

// The size of the Channels that suit tensors at those addresses.
static inline size_t channels_at_once(Datatype datatype, size_t channels,
                                      std::initializer_list<const void *> tensors) {
    const size_t size = PACK_BYTES / datatype_size(datatype);
    bool packs = channels % size == 0;
    for (const void *data : tensors) packs = packs && is_pack_aligned(data);
    return packs ? size : 1;
}

#define KERNEL_PACKED_OR_NOT(kernel, TYPE, size)                                                   \
    ((size) > 1 ? kernel<TYPE, true> : kernel<TYPE, false>)

// kernel<TYPE, PACKED> for Channels of that size.
#define CHANNELS_KERNEL(kernel, datatype, size)                                                    \
    ((datatype) == DATATYPE_FP64   ? KERNEL_PACKED_OR_NOT(kernel, DATATYPE_FP64, size)             \
     : (datatype) == DATATYPE_FP32 ? KERNEL_PACKED_OR_NOT(kernel, DATATYPE_FP32, size)             \
     : (datatype) == DATATYPE_FP16 ? KERNEL_PACKED_OR_NOT(kernel, DATATYPE_FP16, size)             \
                                   : KERNEL_PACKED_OR_NOT(kernel, DATATYPE_BF16, size))

// tiled_convolution.cu
bool suits_tiles(const Convolution &convolution);
size_t tiled_scratch(const Convolution &convolution);
// Its tensors are aligned as packs are.
void convolve_by_tiles(Lane *lane, const Convolution &convolution);

// cudnn.cu. It computes the sums alone.
Status cudnn_prepare(const Convolution &convolution, size_t *scratch_bytes);
// False if it has no engine for it that keeps our promises.
bool cudnn_convolve(Lane *lane, const Convolution &convolution);

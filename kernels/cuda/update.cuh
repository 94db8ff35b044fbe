// What an optimizer step's kernels share. Each block takes one chunk, four elements at a time.
#pragma once

#include "kernels/cuda/pack.cuh"
#include "kernels/math/gradient_check.h"

struct UpdateJob {
    const UpdateTensor *tensors;
    const UpdateRule *rules;
    size_t tensor_count;
    double factor;                // what gradients are multiplied by...
    const double *clipped_factor; // ...unless a kernel has worked it out
    Faults faults;

    DEVICE_MEMBER double gradient_factor() const {
        return clipped_factor ? *clipped_factor : factor;
    }
};

void train_cuda_32(Lane *lane, const UpdateJob &job, size_t chunks);
void train_cuda_64(Lane *lane, const UpdateJob &job, size_t chunks);

constexpr int QUAD = 4;
constexpr size_t QUADS_PER_THREAD = UPDATE_CHUNK / (BLOCK * QUAD);

// The index, in its tensor, of the first element of one of this thread's quads.
DEVICE size_t quad_start(const UpdateTensor &tensor, size_t chunk, size_t quad) {
    return (chunk - tensor.first_chunk) * UPDATE_CHUNK + (quad * BLOCK + threadIdx.x) * QUAD;
}

// Four neighbouring elements, moved at once if they are aligned and all exist.
template <typename Element>
struct alignas(QUAD * sizeof(Element) < PACK_BYTES ? QUAD * sizeof(Element) : PACK_BYTES) Quad {
    Element elements[QUAD];

    DEVICE bool is_whole(const Element *first, int length) {
        return length == QUAD && reinterpret_cast<uintptr_t>(first) % alignof(Quad) == 0;
    }

    // What does not exist reads as zero.
    DEVICE Quad load(const void *data, size_t index, int length) {
        if (!data) return {};
        const Element *from = static_cast<const Element *>(data) + index;
        __builtin_assume(__isGlobal(from));
        if (is_whole(from, length)) return *reinterpret_cast<const Quad *>(from);
        Quad quad;
#pragma unroll
        for (int i = 0; i < QUAD; i++) quad.elements[i] = i < length ? from[i] : 0;
        return quad;
    }

    DEVICE_MEMBER void store(void *data, size_t index, int length) const {
        if (!data) return;
        Element *to = static_cast<Element *>(data) + index;
        __builtin_assume(__isGlobal(to));
        if (is_whole(to, length)) {
            *reinterpret_cast<Quad *>(to) = *this;
            return;
        }
#pragma unroll
        for (int i = 0; i < QUAD; i++)
            if (i < length) to[i] = elements[i];
    }
};

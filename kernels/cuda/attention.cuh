// What the attention kernels share. A block takes some queries of one matrix, and goes through
// its keys TILE at a time, rescaling what it has summed whenever a larger score comes.
#pragma once

#include "kernels/cuda/cuda.cuh"

extern "C" {
#include "kernels/attention.h"
}

constexpr unsigned TILE = 64;
constexpr size_t WIDEST_HEAD = 128;

struct Share {
    StackIndex index;
    unsigned first_query;
};

DEVICE Share share_of_block(const Attention &attention, unsigned queries) {
    const unsigned parts = (static_cast<unsigned>(attention.queries) + queries - 1) / queries;
    return {stack_index(&attention, blockIdx.x / parts), blockIdx.x % parts * queries};
}

// If each takes so many queries.
static inline size_t attention_blocks(const Attention &attention, unsigned queries) {
    return attention_matrices(&attention) * divide_up(attention.queries, queries);
}

static inline unsigned padded_width(const Attention &attention) {
    return static_cast<unsigned>(
        power_of_two_from(max_size(max_size(attention.width, attention.value_width), 32)));
}

// exp(x) for x <= 0.
DEVICE float decay(float x) {
    x *= static_cast<float>(M_LOG2E);
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// One query's softmax so far, as one of the LANES threads that share it has it.
template <int LANES>
struct RunningSoftmax {
    float peak = -INFINITY;
    float total = 0; // of this thread's keys

    // Turns scores into weights. Returns the factor for what has been summed before.
    template <int COUNT>
    DEVICE_MEMBER float weigh(float (&scores)[COUNT]) {
        float highest = peak;
#pragma unroll
        for (const float score : scores) highest = fmaxf(highest, score);
#pragma unroll
        for (int step = 1; step < LANES; step *= 2)
            highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, step));
        const float shift = highest == -INFINITY ? 0 : highest;
        const float factor = decay(peak - shift);
        peak = highest;
        total *= factor;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            scores[i] = decay(scores[i] - shift);
            total += scores[i];
        }
        return factor;
    }

    template <int COUNT>
    DEVICE_MEMBER void normalize(float (&sums)[COUNT], const Attention &attention, StackIndex index,
                                 size_t query) {
#pragma unroll
        for (int step = 1; step < LANES; step *= 2)
            total += __shfl_xor_sync(ALL_LANES, total, step);
        const bool is_zero = attention_gives_zeros(attention.zeroing, total);
        const float factor = 1 / total;
#pragma unroll
        for (float &sum : sums) sum = is_zero ? 0 : sum * factor;
        if (attention.softmaxes && threadIdx.x % LANES == 0 && query < attention.queries)
            static_cast<float2 *>(attention.softmaxes)[query_number(&attention, index, query)] = {
                peak == -INFINITY ? 0 : peak, is_zero ? 0 : factor};
    }
};

// False unless the data is of a half type, in rows that tensor cores can take.
bool cuda_attend_by_tensor_cores(Lane *lane, const Attention &attention);

// The gradients have kernels only for half types, on tensor cores.
bool cuda_can_pull_back_attention(const CudaBackend *cuda, const Attention &attention);
void cuda_pull_back_attention(Lane *lane, const Attention &attention);

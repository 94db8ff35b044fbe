// A row's totals, and how a team pools them.
#pragma once

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/rows.cuh"
#include "kernels/math/real.h"

// Scores are taken relative to `reference`, which is within 1 of the largest so far.
template <RowMode MODE, typename Sum>
struct Totals {
    static constexpr bool HAS_PARTNERS = has_partners(MODE);

    real reference;
    Sum exponentials;
    Sum partners; // for SOFTMAX_GRADIENT, each times its exponential
    Sum products; // of partners and scores

    DEVICE Totals none(real reference = -BY_PRECISION(FLT_MAX, DBL_MAX)) {
        return {reference, 0, 0, 0};
    }

    DEVICE_MEMBER void add_element(real score, real partner) {
        const real exponential = real_decay(score - reference);
        exponentials += exponential;
        if (HAS_PARTNERS)
            partners += MODE == RowMode::SOFTMAX_GRADIENT ? partner * exponential : partner;
        // A masked class and the padding would give 0 * inf. NaN still reaches the exponentials.
        if (MODE == RowMode::SPREAD_CLASSES && partner != 0)
            products += partner * (score - reference);
    }

    // Both have the same reference.
    template <typename Other>
    DEVICE_MEMBER void add(const Totals<MODE, Other> &other) {
        exponentials += static_cast<Sum>(other.exponentials);
        if (HAS_PARTNERS) partners += static_cast<Sum>(other.partners);
        if (MODE == RowMode::SPREAD_CLASSES) products += static_cast<Sum>(other.products);
    }

    DEVICE_MEMBER void raise_reference(real higher) {
        const real drop = reference - higher;
        const auto shrink = static_cast<Sum>(real_decay(drop));
        exponentials *= shrink;
        if (MODE == RowMode::SOFTMAX_GRADIENT) partners *= shrink;
        if (MODE == RowMode::SPREAD_CLASSES && partners != 0)
            products += partners * static_cast<Sum>(drop);
        reference = higher;
    }
};

template <RowMode MODE>
using RowTotals = Totals<MODE, real>;

template <RowMode MODE>
DEVICE RowTotals<MODE> pool_lanes(RowTotals<MODE> totals, unsigned width) {
    totals.raise_reference(warp_max(totals.reference, width));
    totals.exponentials = warp_sum(totals.exponentials, width);
    if (totals.HAS_PARTNERS) totals.partners = warp_sum(totals.partners, width);
    if (MODE == RowMode::SPREAD_CLASSES) totals.products = warp_sum(totals.products, width);
    return totals;
}

struct Team {
    size_t row;
    unsigned member;
    unsigned size;

    DEVICE_MEMBER explicit Team(const RowJob &job) : size(job.team) {
        const unsigned within = (1U << job.team_shift) - 1;
        if (size <= WARP) {
            row = (size_t{blockIdx.x} * blockDim.x + threadIdx.x) >> job.team_shift;
            member = threadIdx.x & within;
        } else {
            row = blockIdx.x >> job.team_shift;
            member = (blockIdx.x & within) * blockDim.x + threadIdx.x;
        }
#if __CUDA_ARCH__ >= 900
        // A block's shared memory can be written only once it has started.
        if (size > blockDim.x) __cluster_barrier_arrive_relaxed();
#endif
    }

    // Puts each warp's value in the `slots` of each of the team's blocks.
    template <typename Value>
    DEVICE_MEMBER void exchange(Value *slots, const Value &value) const {
        const unsigned lane = threadIdx.x % WARP;
#if __CUDA_ARCH__ >= 900
        if (size > blockDim.x) {
            __cluster_barrier_wait();
            if (lane * blockDim.x < size)
                *static_cast<Value *>(__cluster_map_shared_rank(&slots[member / WARP], lane)) =
                    value;
            __cluster_barrier_arrive();
            __cluster_barrier_wait();
            return;
        }
#endif
        if (lane == 0) slots[member / WARP] = value;
        __syncthreads();
    }

    // Every member gets the same bits.
    template <RowMode MODE>
    DEVICE_MEMBER RowTotals<MODE> pool(RowTotals<MODE> own) const {
        own = pool_lanes(own, size);
        if (size <= WARP) return own;
        __shared__ __align__(16) RowTotals<MODE> slots[MAX_CLUSTER * MAX_ROW_BLOCK / WARP];
        exchange(slots, own);
        RowTotals<MODE> share = RowTotals<MODE>::none();
#pragma unroll 1
        for (unsigned warp = threadIdx.x % WARP; warp < size / WARP; warp += WARP) {
            RowTotals<MODE> other = slots[warp];
            const real higher = fmax(share.reference, other.reference);
            share.raise_reference(higher);
            other.raise_reference(higher);
            share.add(other);
        }
        return pool_lanes(share, WARP);
    }
};

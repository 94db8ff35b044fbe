// A block takes a few environments, and cuts their steps into segments. Each thread first works out
// what its segment makes of the advantage that follows it; chained, those give each segment its
// own.
#include "kernels/cuda/pack.cuh"

namespace {

struct AdvantageJob {
    Advantages tensors;
    size_t steps;
    size_t environments;
    unsigned across; // environments in a block
};

// advantage = offset + factor * (the advantage after the segment), unless an episode ends in it.
struct Segment {
    double offset;
    double factor;
    bool ends;

    DEVICE_MEMBER double before(double following) const {
        return ends ? offset : offset + factor * following;
    }
};

// Steps whose loads are all in flight at once.
constexpr int BATCH = 4;

// A batch's flags, as the bits that were loaded: testing them at once would wait for the loads.
struct Flags {
    uint32_t words[BATCH] = {};
    uint32_t value_bits; // all but a float's sign

    DEVICE_MEMBER Flags(const Tensor &flags, const size_t (&indices)[BATCH])
        : value_bits(flags.datatype == DATATYPE_FP32    ? INT32_MAX
                     : datatype_is_half(flags.datatype) ? INT16_MAX
                                                        : UINT32_MAX) {
        if (!flags.data) return;
        switch (datatype_size(flags.datatype)) {
        case 1: load<uint8_t>(flags, indices); break;
        case 2: load<uint16_t>(flags, indices); break;
        case 4: load<uint32_t>(flags, indices); break;
        default: load<uint64_t>(flags, indices);
        }
    }

    template <typename Bits>
    DEVICE_MEMBER void load(const Tensor &flags, const size_t (&indices)[BATCH]) {
#pragma unroll
        for (int k = 0; k < BATCH; k++) {
            const Bits bits = static_cast<const Bits *>(flags.data)[indices[k]];
            if constexpr (sizeof(Bits) <= sizeof *words)
                words[k] = bits;
            else
                words[k] = (flags.datatype == DATATYPE_FP64 ? bits << 1 : bits) != 0;
        }
    }

    DEVICE_MEMBER bool operator[](int k) const {
        return (words[k] & value_bits) != 0;
    }
};

// The same for a batch's numbers.
template <Datatype TYPE>
struct Numbers {
    using Bits = typename Storage<TYPE>::Bits;
    Bits bits[BATCH];

    DEVICE_MEMBER Numbers(const Tensor &tensor, const size_t (&indices)[BATCH]) {
#pragma unroll
        for (int k = 0; k < BATCH; k++)
            bits[k] = static_cast<const Bits *>(tensor.data)[indices[k]];
    }

    DEVICE_MEMBER double operator[](int k) const {
        Pack<TYPE> pack = {};
        memcpy(pack.words, &bits[k], sizeof(Bits));
        return pack[0];
    }
};

// Walks from step `end` back to `first`, given the advantage at `end`.
template <Datatype TYPE, bool WRITES>
DEVICE Segment walk_back(const AdvantageJob &job, size_t environment, size_t first, size_t end,
                         double following) {
    const Advantages &tensors = job.tensors;
    const double decay = tensors.gamma * tensors.lambda;
    Segment segment = {following, 1, false};
    while (end > first) {
        // A short batch loads its earliest step again.
        const int count = static_cast<int>(min_size(end - first, BATCH));
        size_t indices[BATCH] = {(end - 1) * job.environments + environment};
#pragma unroll
        for (int k = 1; k < BATCH; k++)
            indices[k] = indices[k - 1] - (k < count ? job.environments : 0);
        const Numbers<TYPE> rewards(tensors.rewards, indices);
        const Numbers<TYPE> values(tensors.values, indices);
        const Numbers<TYPE> next_values(tensors.next_values, indices);
        const Flags terminated(tensors.terminated, indices);
        const Flags truncated(tensors.truncated, indices);
#pragma unroll
        for (int k = 0; k < BATCH; k++) {
            if (k >= count) break;
            const bool ends = truncated[k] || terminated[k] || (k == 0 && end == job.steps);
            const double surprise =
                rewards[k] + tensors.gamma * (terminated[k] ? 0 : next_values[k]) - values[k];
            segment = {Segment{surprise, decay, ends}.before(segment.offset),
                       segment.factor * decay, segment.ends || ends};
            if (!WRITES) continue;
            store_double(tensors.advantages.data, TYPE, indices[k], segment.offset);
            store_double(tensors.returns.data, TYPE, indices[k], segment.offset + values[k]);
        }
        end -= static_cast<size_t>(count);
    }
    return segment;
}

template <Datatype TYPE>
__global__ __launch_bounds__(BLOCK) void estimate(const __grid_constant__ AdvantageJob job) {
    await_earlier_kernels();
    __shared__ Segment segments[BLOCK];
    const size_t environment = size_t{blockIdx.x} * job.across + threadIdx.x % job.across;
    const size_t length = divide_up(job.steps, BLOCK / job.across);
    const size_t first = threadIdx.x / job.across * length;
    const size_t end = environment < job.environments ? min_size(first + length, job.steps) : 0;
    if (first > 0) segments[threadIdx.x] = walk_back<TYPE, false>(job, environment, first, end, 0);
    __syncthreads();
    double following = 0;
    for (unsigned later = BLOCK - job.across + threadIdx.x % job.across; later > threadIdx.x;
         later -= job.across)
        following = segments[later].before(following);
    walk_back<TYPE, true>(job, environment, first, end, following);
}

} // namespace

void cuda_advantages(Lane *lane, const Advantages *advantages) {
    // Segments read their data twice, so there are only as many as it takes to fill the device.
    constexpr size_t ENOUGH_BLOCKS = 512;
    constexpr size_t LEAST_ACROSS = 8;
    const size_t *dims = advantages->rewards.shape.dims;
    const size_t wanted =
        max_size(divide_up(dims[1], ENOUGH_BLOCKS), min_size(dims[1], LEAST_ACROSS));
    const AdvantageJob job = {*advantages, dims[0], dims[1],
                              static_cast<unsigned>(power_of_two_from(min_size(wanted, BLOCK)))};
    if (job.steps > 0)
        cuda_launch(lane, FLOAT_KERNEL(estimate, advantages->rewards.datatype),
                    {divide_up(job.environments, job.across)}, job);
}

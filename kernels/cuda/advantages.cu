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

DEVICE bool is_set(const Tensor &flags, size_t index) {
    if (!flags.data) return false;
    return datatype_is_float(flags.datatype) ? load_double(flags.data, flags.datatype, index) != 0
                                             : load_integer(flags.data, flags.datatype, index) != 0;
}

// Walks from step `end` back to `first`, given the advantage at `end`.
template <Datatype TYPE, bool WRITES>
DEVICE Segment walk_back(const AdvantageJob &job, size_t environment, size_t first, size_t end,
                         double following) {
    const Advantages &tensors = job.tensors;
    const double decay = tensors.gamma * tensors.lambda;
    Segment segment = {following, 1, false};
    for (size_t step = end; step-- > first;) {
        const size_t index = step * job.environments + environment;
        const double reward = load_double(tensors.rewards.data, TYPE, index);
        const double value = load_double(tensors.values.data, TYPE, index);
        const double next_value = load_double(tensors.next_values.data, TYPE, index);
        const bool terminated = is_set(tensors.terminated, index);
        const bool ends = is_set(tensors.truncated, index) || terminated || step + 1 == job.steps;
        const double surprise = reward + tensors.gamma * (terminated ? 0 : next_value) - value;
        segment = {Segment{surprise, decay, ends}.before(segment.offset), segment.factor * decay,
                   segment.ends || ends};
        if (!WRITES) continue;
        store_double(tensors.advantages.data, TYPE, index, segment.offset);
        store_double(tensors.returns.data, TYPE, index, segment.offset + value);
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

#include "kernels/cuda/sum_axis.cuh"

#include "kernels/cuda/pack.cuh"

namespace {

// A block is `across` neighbouring sums, by `along` threads that share each, by as many outer
// indices as that leaves room for. A long axis is cut into parts, whose sums a second launch adds.
struct AxisSum {
    const void *from;
    void *to; // [outer, parts, inner]
    Datatype to_datatype;
    double divisor;
    Axis axis;
    size_t parts;
    size_t strips; // of `across` sums
    unsigned across;
    unsigned along;
};

template <Datatype TYPE>
DEVICE void sum_block(const AxisSum &job, unsigned block) {
    __shared__ double sums[BLOCK];
    const Axis &axis = job.axis;
    const unsigned team = job.across * job.along;
    const unsigned member = threadIdx.x % team / job.across;
    const size_t inner = block % job.strips * job.across + threadIdx.x % job.across;
    const size_t part = block / job.strips % job.parts;
    const size_t outer = block / job.strips / job.parts * (BLOCK / team) + threadIdx.x / team;
    const bool exists = inner < axis.inner && outer < axis.outer;

    double sum = 0;
    const size_t length = exists ? axis.length : 0;
#pragma unroll 8
    for (size_t i = part * job.along + member; i < length; i += job.parts * job.along)
        sum += load_double(job.from, TYPE, (outer * axis.length + i) * axis.inner + inner);
    for (unsigned half = job.along / 2; half > 0; half /= 2) {
        if (member >= half && member < 2 * half) sums[threadIdx.x] = sum;
        __syncthreads();
        if (member < half) sum += sums[threadIdx.x + half * job.across];
    }
    if (exists && member == 0)
        store_double(job.to, job.to_datatype, (outer * job.parts + part) * axis.inner + inner,
                     sum / job.divisor);
}

template <Datatype TYPE>
__global__ __launch_bounds__(BLOCK) void sum_parts(const AxisSum job) {
    await_earlier_kernels();
    sum_block<TYPE>(job, blockIdx.x);
}

struct SeveralSums {
    AxisSum jobs[MOST_SUMS_AT_ONCE];
    unsigned first_blocks[MOST_SUMS_AT_ONCE + 1];
};

__global__ __launch_bounds__(BLOCK) void sum_several(const __grid_constant__ SeveralSums all) {
    await_earlier_kernels();
    unsigned own = 0;
    while (blockIdx.x >= all.first_blocks[own + 1]) own++;
    sum_block<DATATYPE_FP64>(all.jobs[own], blockIdx.x - all.first_blocks[own]);
}

constexpr size_t LOADS_PER_THREAD = 8;

AxisSum lay_out(const Tensor *from, Axis axis, const Tensor *to, double divisor,
                size_t most_across = WARP) {
    AxisSum job = {from->data, to->data, to->datatype, divisor, axis, 1};
    job.across = static_cast<unsigned>(power_of_two_from(min_size(axis.inner, most_across)));
    job.along = static_cast<unsigned>(
        power_of_two_from(min_size(divide_up(axis.length, LOADS_PER_THREAD), BLOCK / job.across)));
    job.strips = divide_up(axis.inner, job.across);
    return job;
}

size_t block_count(const AxisSum &job) {
    return divide_up(job.axis.outer, BLOCK / (job.across * job.along)) * job.strips * job.parts;
}

void launch(Lane *lane, const AxisSum &job, Datatype datatype) {
    cuda_launch(lane, FLOAT_KERNEL(sum_parts, datatype), {block_count(job)}, job);
}

} // namespace

void cuda_sum_axis(Lane *lane, const Tensor *from, Axis axis, const Tensor *to, double divisor) {
    constexpr size_t ENOUGH_BLOCKS = 1024;
    constexpr size_t LEAST_PARTS = 4; // fewer save less than a second launch costs
    const size_t sums = axis.outer * axis.inner;
    if (sums == 0) return;
    AxisSum job = lay_out(from, axis, to, divisor);
    const size_t parts =
        min_size(min_size(ENOUGH_BLOCKS / block_count(job), MAX_PARTIAL_SUMS / sums),
                 axis.length / (2 * LOADS_PER_THREAD * job.along));
    if (parts < LEAST_PARTS) {
        launch(lane, job, from->datatype);
        return;
    }

    const Tensor partial_sums = {cuda_lane(lane)->memory->partial_sums, DATATYPE_FP64};
    job = lay_out(from, axis, &partial_sums, 1);
    job.parts = parts;
    launch(lane, job, from->datatype);
    launch(lane, lay_out(&partial_sums, {axis.outer, parts, axis.inner}, to, divisor),
           DATATYPE_FP64);
}

// These are short and lie in the cache, so what counts is how long each thread waits. A strip is
// only as wide as the least that the cache gives.
void cuda_sum_doubles(Lane *lane, const SumOfDoubles *sums, size_t count) {
    constexpr size_t STRIP = 32 / sizeof(double);
    constexpr size_t MOST_LOADS = 8 * LOADS_PER_THREAD;
    SeveralSums all = {};
    size_t taken = 0;
    for (const SumOfDoubles *sum = sums; sum < sums + count; sum++) {
        const Tensor from = {sum->from, DATATYPE_FP64};
        const Tensor to = {sum->to, sum->to_datatype};
        const AxisSum job = lay_out(&from, sum->axis, &to, sum->divisor, STRIP);
        if (sum->axis.length > MOST_LOADS * job.along) {
            cuda_sum_axis(lane, &from, sum->axis, &to, sum->divisor);
            continue;
        }
        all.jobs[taken] = job;
        all.first_blocks[taken + 1] =
            all.first_blocks[taken] + static_cast<unsigned>(block_count(job));
        taken++;
    }
    cuda_launch(lane, sum_several, {all.first_blocks[taken]}, all);
}

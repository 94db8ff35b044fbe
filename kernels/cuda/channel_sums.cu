#include "kernels/cuda/channel_sums.cuh"
#include "kernels/cuda/reduce.cuh"

namespace {

constexpr unsigned SUM_BATCH = 16;

struct ChannelSum {
    const void *from;
    Axis axis;
    unsigned width; // threads that share each stretch of `axis.inner`
    void *to;
    Datatype to_datatype;
    double divisor;
};

// sum_in_blocks() bounds the count, so indices fit 32 bits.
template <typename Real>
__global__ __launch_bounds__(BLOCK, 1) void sum_channel(const ChannelSum job) {
    await_earlier_kernels();
    const Real *from = static_cast<const Real *>(job.from);
    const auto inner = static_cast<unsigned>(job.axis.inner);
    const auto row_length = static_cast<unsigned>(job.axis.length) * inner;
    const auto end = static_cast<unsigned>(job.axis.outer) * row_length;
    const unsigned stride = BLOCK / job.width * row_length;
    double sum = 0;
    for (unsigned column = threadIdx.x % job.width; column < inner; column += job.width) {
        unsigned index = threadIdx.x / job.width * row_length + blockIdx.x * inner + column;
        while (index < end) {
            Real terms[SUM_BATCH];
#pragma unroll
            for (Real &term : terms) {
                term = index < end ? from[index] : 0;
                index += stride;
            }
#pragma unroll
            for (const Real term : terms) sum += static_cast<double>(term);
        }
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) store_double(job.to, job.to_datatype, blockIdx.x, sum / job.divisor);
}

} // namespace

// A block for each channel needs only one launch, but is slow if channels are long or very many.
static bool sum_in_blocks(Lane *lane, const Tensor *from, Axis axis, const Tensor *to,
                          double divisor) {
    constexpr size_t MOST_CHANNELS = 2048;
    constexpr size_t MOST_BATCHES = 6;
    const size_t width = power_of_two_from(min_size(axis.inner, BLOCK));
    const size_t batches =
        divide_up(axis.inner, width) * divide_up(axis.outer, SUM_BATCH * (BLOCK / width));
    if (axis.length > MOST_CHANNELS || batches > MOST_BATCHES) return false;
    cuda_launch(lane, from->datatype == DATATYPE_FP64 ? sum_channel<double> : sum_channel<float>,
                {axis.length},
                ChannelSum{from->data, axis, static_cast<unsigned>(width), to->data, to->datatype,
                           divisor});
    return true;
}

// Summing their inner dimension leaves doubles, which follow them in the scratch.
static size_t partial_sums_bytes(Axis axis, Datatype datatype) {
    return round_up(axis.outer * axis.length * axis.inner * datatype_size(datatype),
                    DEVICE_ALIGNMENT);
}

size_t partial_sums_scratch(Axis axis, Datatype datatype) {
    return partial_sums_bytes(axis, datatype) +
           (axis.inner > 1 ? axis.outer * axis.length * sizeof(double) : 0);
}

void add_partial_sums(Lane *lane, Tensor sums, Axis axis, const Tensor *to, double divisor) {
    if (axis.inner > 1) {
        if (sum_in_blocks(lane, &sums, axis, to, divisor)) return;
        const Tensor inner_sums = {static_cast<char *>(sums.data) +
                                       partial_sums_bytes(axis, sums.datatype),
                                   DATATYPE_FP64};
        cuda_sum_axis(lane, &sums, {axis.outer * axis.length, axis.inner, 1}, &inner_sums, 1);
        sums = inner_sums;
    }
    cuda_sum_axis(lane, &sums, {1, axis.outer, axis.length}, to, divisor);
}

// Quantiles by sorting: as floats if the numbers fit them, and otherwise as doubles.
// First, since our fail() macro would rename a member of the standard streams that it includes.
#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/pack.cuh"
#include "kernels/math/bin_search.h"
#include "kernels/math/quantile.h"

namespace {

template <typename Key>
struct Keys {
    Tensor tensor;
    size_t length; // of the tensor
    Key *keys;
    size_t count;
};

// Every NaN becomes a positive one, which sorts last.
template <typename Key>
__global__ void make_keys(const Keys<Key> job) {
    await_earlier_kernels();
    const Tensor &x = job.tensor;
    FOR_GRID(i, job.count) {
        const auto key = static_cast<Key>(load_exact(x.data, x.datatype, i).nearest);
        job.keys[i] = isnan(key) ? static_cast<Key>(__longlong_as_double(0x7FF8000000000000)) : key;
    }
}

template <typename Key>
DEVICE size_t count_numbers(const Key *sorted, size_t count) {
    size_t numbers = 0;
    while (numbers < count) {
        const size_t middle = (numbers + count) / 2;
        if (isnan(sorted[middle]))
            count = middle;
        else
            numbers = middle + 1;
    }
    return numbers;
}

template <typename Key>
__global__ void read_off(const Keys<Key> job) {
    await_earlier_kernels();
    const size_t numbers = count_numbers(job.keys, job.count);
    FOR_GRID(i, job.length) {
        double quantile = NAN;
        if (numbers > 0) {
            const QuantileRank rank = quantile_rank(i, job.length, numbers);
            quantile = quantile_between(job.keys[rank.below], job.keys[rank.above], rank.fraction);
        }
        store_double(job.tensor.data, job.tensor.datatype, i, quantile);
    }
}

// The scratch holds two copies of the keys, and then what the sort asks for.
template <typename Key>
size_t keys_bytes(size_t count) {
    return round_up(count * sizeof(Key), DEVICE_ALIGNMENT);
}

// Each sort begins with this. CUB takes any error that an earlier call left in this thread for its
// own, even one that was dealt with, so that is cleared.
template <typename Key>
size_t sort_bytes(size_t count) {
    cudaGetLastError();
    cub::DoubleBuffer<Key> keys;
    size_t bytes = 0;
    cub::DeviceRadixSort::SortKeys(nullptr, bytes, keys, count);
    return bytes;
}

template <typename Key>
void launch(Lane *lane, const Quantiles *quantiles) {
    const size_t count = tensor_count(&quantiles->x);
    char *scratch = static_cast<char *>(quantiles->scratch);
    cub::DoubleBuffer<Key> keys(reinterpret_cast<Key *>(scratch),
                                reinterpret_cast<Key *>(scratch + keys_bytes<Key>(count)));
    cuda_launch(lane, make_keys<Key>, grid_over(count),
                Keys<Key>{quantiles->x, count, keys.Current(), count});
    size_t bytes = sort_bytes<Key>(count);
    cuda_note(lane,
              cub::DeviceRadixSort::SortKeys(scratch + 2 * keys_bytes<Key>(count), bytes, keys,
                                             count, 0, sizeof(Key) * 8, cuda_stream(lane)));
    const size_t length = tensor_count(&quantiles->result);
    cuda_launch(lane, read_off<Key>, grid_over(length),
                Keys<Key>{quantiles->result, length, keys.Current(), count});
}

} // namespace

size_t cuda_quantiles_scratch(size_t count, Datatype datatype) {
    return searches_floats(datatype) ? 2 * keys_bytes<float>(count) + sort_bytes<float>(count)
                                     : 2 * keys_bytes<double>(count) + sort_bytes<double>(count);
}

void cuda_quantiles(Lane *lane, const Quantiles *quantiles) {
    (searches_floats(quantiles->x.datatype) ? launch<float> : launch<double>)(lane, quantiles);
}

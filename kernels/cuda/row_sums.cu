// The rows are sorted by index, and that order is cut into spans. A thread adds one column of a
// span, in doubles. A run of equal indices that crosses spans leaves a part in each, which a second
// launch adds. So the bits are always the same, and a token that fills a batch costs no more than
// others.

// First, since our fail() macro would rename a member of the standard streams that it includes.
#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/pack.cuh"

namespace {

constexpr unsigned SPAN = 16;

struct Job {
    RowSums sums;
    unsigned count;
    size_t table_rows;
    uint32_t *keys;      // each row's index
    uint32_t *positions; // and the row
    double *heads;       // by span: of a run that began before it
    double *tails;       // of one that begins in it and goes on
    Faults faults;

    __host__ __device__ size_t column_spans() const {
        return divide_up(count, SPAN) * sums.width;
    }

    DEVICE_MEMBER void store(uint32_t key, size_t column, double sum) const {
        store_double(sums.table.data, sums.table.datatype, key * sums.width + column, sum);
    }
};

__global__ void list_keys(const __grid_constant__ Job job) {
    await_earlier_kernels();
    FOR_GRID(i, job.count) {
        const Tensor &index = job.sums.index;
        const auto key = static_cast<uint64_t>(load_integer(index.data, index.datatype, i));
        if (key >= job.table_rows) job.faults.record(i, FAULT_BAD_INDEX);
        job.keys[i] = key < job.table_rows ? static_cast<uint32_t>(key) : 0;
        job.positions[i] = static_cast<uint32_t>(i);
    }
}

// No row has it.
constexpr uint32_t NO_KEY = UINT32_MAX;

DEVICE uint32_t key_at(const Job &job, unsigned place) {
    return place < job.count ? job.keys[place] : NO_KEY;
}

template <Datatype TYPE>
__global__ void add_spans(const __grid_constant__ Job job) {
    await_earlier_kernels();
    const size_t width = job.sums.width;
    FOR_GRID(item, job.column_spans()) {
        const auto first = static_cast<unsigned>(item / width * SPAN);
        const size_t column = item % width;
        float terms[SPAN];
        uint32_t keys[SPAN + 1];
#pragma unroll
        for (unsigned i = 0; i < SPAN; i++) {
            const size_t row = job.positions[min(first + i, job.count - 1)];
            terms[i] = load_float(job.sums.rows.data, TYPE, row * width + column);
            keys[i] = key_at(job, first + i);
        }
        keys[SPAN] = key_at(job, first + SPAN);
        const uint32_t earlier = key_at(job, first - 1);
        double sum = 0;
#pragma unroll
        for (unsigned i = 0; i < SPAN; i++) {
            sum += terms[i];
            const bool goes_on = keys[i + 1] == keys[i];
            if (keys[i] == NO_KEY || (goes_on && i + 1 < SPAN)) continue;
            if (keys[i] == earlier)
                job.heads[item] = sum;
            else if (goes_on)
                job.tails[item] = sum;
            else
                job.store(keys[i], column, sum);
            sum = 0;
        }
    }
}

// The first span from `low` on that does not begin with the key.
DEVICE unsigned end_of_run(const Job &job, uint32_t key, unsigned low) {
    auto high = static_cast<unsigned>(divide_up(job.count, SPAN));
    while (low < high) {
        const unsigned middle = (low + high) / 2;
        if (key_at(job, middle * SPAN) == key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

__global__ void join_runs(const __grid_constant__ Job job) {
    await_earlier_kernels();
    const size_t width = job.sums.width;
    FOR_GRID(item, job.column_spans()) {
        const auto span = static_cast<unsigned>(item / width);
        const uint32_t key = key_at(job, (span + 1) * SPAN);
        if (key == NO_KEY || key != key_at(job, (span + 1) * SPAN - 1) ||
            key == key_at(job, span * SPAN - 1))
            continue;
        const unsigned end = end_of_run(job, key, span + 1);
        double sum = job.tails[item];
#pragma unroll 16
        for (unsigned later = span + 1; later < end; later++)
            sum += job.heads[later * width + item % width];
        job.store(key, item % width, sum);
    }
}

using Lists = cub::DoubleBuffer<uint32_t>;

// The scratch holds four lists, the heads, the tails, and then what the sort asks for.
size_t list_bytes(size_t rows) {
    return round_up(rows * sizeof(uint32_t), DEVICE_ALIGNMENT);
}

size_t parts_bytes(size_t rows, size_t width) {
    return round_up(divide_up(rows, SPAN) * width * sizeof(double), DEVICE_ALIGNMENT);
}

// CUB takes any error that an earlier call left in this thread for its own, so that is cleared.
size_t sort_bytes(size_t rows) {
    cudaGetLastError();
    Lists keys;
    Lists positions;
    size_t bytes = 0;
    cub::DeviceRadixSort::SortPairs(nullptr, bytes, keys, positions, static_cast<int>(rows));
    return bytes;
}

void sort(Lane *lane, const Job &job, Lists &keys, Lists &positions, void *scratch) {
    size_t bytes = sort_bytes(job.count);
    const int bits = __builtin_ctzl(power_of_two_from(max_size(job.table_rows, 2)));
    cuda_note(lane, cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, positions,
                                                    static_cast<int>(job.count), 0, bits,
                                                    cuda_stream(lane)));
}

} // namespace

size_t cuda_row_sums_scratch(size_t rows, size_t width) {
    return 4 * list_bytes(rows) + 2 * parts_bytes(rows, width) + sort_bytes(rows);
}

void cuda_row_sums(Lane *lane, const RowSums *sums) {
    const size_t rows = tensor_count(&sums->index);
    char *scratch = static_cast<char *>(sums->scratch);
    const auto list = [&](size_t i) {
        return reinterpret_cast<uint32_t *>(scratch + i * list_bytes(rows));
    };
    const auto parts = [&](size_t i) {
        return reinterpret_cast<double *>(scratch + 4 * list_bytes(rows) +
                                          i * parts_bytes(rows, sums->width));
    };
    Lists keys(list(0), list(1));
    Lists positions(list(2), list(3));
    Job job = {*sums,
               static_cast<unsigned>(rows),
               tensor_count(&sums->table) / sums->width,
               keys.Current(),
               positions.Current(),
               parts(0),
               parts(1),
               faults_of(lane)};
    cuda_launch(lane, list_keys, grid_over(rows), job);
    sort(lane, job, keys, positions, parts(2));
    job.keys = keys.Current();
    job.positions = positions.Current();
    cuda_launch(lane, FLOAT_KERNEL(add_spans, sums->rows.datatype), grid_over(job.column_spans()),
                job);
    cuda_launch(lane, join_runs, grid_over(job.column_spans()), job);
}

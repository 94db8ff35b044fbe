// The copies behind permute, slice, concat and expand.
#include "kernels/cuda/divider.cuh"

namespace {

constexpr unsigned SIDE = 32;
constexpr size_t WIDEST_UNIT = sizeof(uint4);

struct Dimension {
    Divider length;
    uint32_t to; // strides
    uint32_t from;
};

// It moves units, each of which is one element or several neighbours.
struct CopyJob {
    void *to;
    const void *from;
    uint32_t count;
    int rank;
    Dimension dimensions[MAX_RANK]; // the fastest comes first
    // Of a transposition, whose first two dimensions count squares.
    uint32_t lengths[2];
    uint32_t to_pitch;
    uint32_t from_pitch;
};

struct Offsets {
    uint32_t to;
    uint32_t from;
};

// With the dimensions from `first` on.
DEVICE Offsets offsets_of(const CopyJob &job, uint32_t index, int first) {
    Offsets at = {};
    for (int i = first; i < job.rank; i++) {
        const uint32_t position = job.dimensions[i].length.take_remainder(index);
        at.to += position * job.dimensions[i].to;
        at.from += position * job.dimensions[i].from;
    }
    return at;
}

// Small units go several to a thread, to keep enough bytes on their way.
template <typename Unit>
constexpr unsigned UNITS_TO_A_THREAD = sizeof(Unit) < sizeof(uint64_t) ? 4 : 2;

template <typename Unit>
__global__ void copy_units(const __grid_constant__ CopyJob job) {
    await_earlier_kernels();
    constexpr unsigned COUNT = UNITS_TO_A_THREAD<Unit>;
    const uint32_t first = blockIdx.x * BLOCK * COUNT + threadIdx.x;
    Unit units[COUNT];
    uint32_t targets[COUNT];
#pragma unroll
    for (unsigned i = 0; i < COUNT; i++) {
        const Offsets at = offsets_of(job, min(first + i * BLOCK, job.count - 1), 0);
        units[i] = static_cast<const Unit *>(job.from)[at.from];
        targets[i] = at.to;
    }
#pragma unroll
    for (unsigned i = 0; i < COUNT; i++)
        if (first + i * BLOCK < job.count) static_cast<Unit *>(job.to)[targets[i]] = units[i];
}

// The target runs along the first dimension, and the source along the second. A block turns a
// square.
template <typename Unit>
__global__ void transpose_units(const __grid_constant__ CopyJob job) {
    await_earlier_kernels();
    __shared__ Unit square[SIDE][SIDE + (sizeof(Unit) < 4 ? 4 / sizeof(Unit) : 1)];
    uint32_t rest = blockIdx.x;
    const uint32_t column = job.dimensions[0].length.take_remainder(rest) * SIDE;
    const uint32_t row = job.dimensions[1].length.take_remainder(rest) * SIDE;
    const Offsets at = offsets_of(job, rest, 2);
    const uint32_t lane = threadIdx.x % SIDE;
    const uint32_t line = threadIdx.x / SIDE;
#pragma unroll
    for (uint32_t i = 0; i < SIDE; i += BLOCK / SIDE)
        if (column + line + i < job.lengths[0] && row + lane < job.lengths[1])
            square[line + i][lane] = static_cast<const Unit *>(
                job.from)[at.from + (column + line + i) * job.from_pitch + row + lane];
    __syncthreads();
#pragma unroll
    for (uint32_t i = 0; i < SIDE; i += BLOCK / SIDE)
        if (column + lane < job.lengths[0] && row + line + i < job.lengths[1])
            static_cast<Unit *>(job.to)[at.to + (row + line + i) * job.to_pitch + column + lane] =
                square[lane][line + i];
}

bool fits_32_bits(const Elementwise &work) {
    size_t to = 0;
    size_t from = 0;
    for (int i = 0; i < work.shape.rank; i++) {
        to += (work.shape.dims[i] - 1) * work.output.strides[i];
        from += (work.shape.dims[i] - 1) * work.inputs[0].strides[i];
    }
    return max_size(max_size(to, from), shape_count(&work.shape)) <= INT32_MAX;
}

// Counts in the widest units that the copy can move, and returns their bytes.
size_t join_elements(Elementwise &work) {
    const int last = work.shape.rank - 1;
    const size_t size = datatype_size(work.output.datatype);
    Operand *const operands[] = {&work.output, work.inputs};
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a launch has merged the dimensions
    size_t bits = WIDEST_UNIT | work.shape.dims[last] * size;
    for (const Operand *operand : operands) {
        if (operand->strides[last] != 1) return size;
        bits |= reinterpret_cast<uintptr_t>(operand->data);
        for (int i = 0; i < last; i++) bits |= operand->strides[i] * size;
    }
    const size_t unit = bits & (0 - bits);
    work.shape.dims[last] /= unit / size;
    for (Operand *operand : operands)
        for (int i = 0; i < last; i++) operand->strides[i] /= unit / size;
    return unit;
}

// The dimension along which the source runs, if squares are the way to copy it, or else -1.
int transposed_dimension(const Elementwise &work) {
    constexpr size_t SHORTEST = SIDE / 2;
    const int last = work.shape.rank - 1;
    if (work.output.strides[last] != 1 || work.inputs[0].strides[last] <= 1 ||
        work.shape.dims[last] < SHORTEST)
        return -1;
    for (int i = 0; i < last; i++)
        if (work.inputs[0].strides[i] == 1 && work.shape.dims[i] >= SHORTEST) return i;
    return -1;
}

template <typename Unit>
void launch_copy(Lane *lane, const Elementwise &work) {
    const int last = work.shape.rank - 1;
    const int turned = transposed_dimension(work);
    CopyJob job = {work.output.data, work.inputs[0].data, 1};
    const auto add = [&](int dimension, size_t side) {
        const size_t length = divide_up(work.shape.dims[dimension], side);
        job.dimensions[job.rank++] = {divider_by(length),
                                      static_cast<uint32_t>(work.output.strides[dimension]),
                                      static_cast<uint32_t>(work.inputs[0].strides[dimension])};
        job.count *= static_cast<uint32_t>(length);
    };
    add(last, turned < 0 ? 1 : SIDE);
    if (turned >= 0) add(turned, SIDE);
    for (int i = last - 1; i >= 0; i--)
        if (i != turned) add(i, 1);
    if (turned < 0) {
        cuda_launch(lane, copy_units<Unit>,
                    {divide_up(job.count, size_t{BLOCK} * UNITS_TO_A_THREAD<Unit>)}, job);
    } else if constexpr (sizeof(Unit) < WIDEST_UNIT) {
        job.lengths[0] = static_cast<uint32_t>(work.shape.dims[last]);
        job.lengths[1] = static_cast<uint32_t>(work.shape.dims[turned]);
        job.from_pitch = job.dimensions[0].from;
        job.to_pitch = job.dimensions[1].to;
        cuda_launch(lane, transpose_units<Unit>, {job.count}, job);
    }
}

} // namespace

bool cuda_copy_strided(Lane *lane, const Elementwise *given) {
    if (shape_count(&given->shape) == 0 || !fits_32_bits(*given)) return false;
    Elementwise work = *given;
    switch (join_elements(work)) {
    case sizeof(uint8_t): launch_copy<uint8_t>(lane, work); break;
    case sizeof(uint16_t): launch_copy<uint16_t>(lane, work); break;
    case sizeof(uint32_t): launch_copy<uint32_t>(lane, work); break;
    case sizeof(uint64_t): launch_copy<uint64_t>(lane, work); break;
    default: launch_copy<uint4>(lane, work);
    }
    return true;
}

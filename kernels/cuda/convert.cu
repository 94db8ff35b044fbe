// Between FP32 and a half type, a pack of halves at a time.
#include "kernels/cuda/pack.cuh"

namespace {

using Singles = Pack<DATATYPE_FP32>;
constexpr int HALVES = 2 * Singles::SIZE;

struct Conversion {
    const void *from;
    void *to;
    size_t count;
};

template <Datatype HALF>
__global__ void widen(const Conversion job) {
    await_earlier_kernels();
    FOR_GRID(pack, job.count / HALVES) {
        Pack<HALF> halves;
        halves.load(job.from, pack * HALVES);
        static_cast<Singles *>(job.to)[2 * pack] =
            Singles::of({halves[0], halves[1], halves[2], halves[3]});
        static_cast<Singles *>(job.to)[2 * pack + 1] =
            Singles::of({halves[4], halves[5], halves[6], halves[7]});
    }
}

template <Datatype HALF>
DEVICE Pack<HALF> narrowed(const void *from, size_t index) {
    Singles low;
    Singles high;
    low.load(from, index);
    high.load(from, index + Singles::SIZE);
    return Pack<HALF>::of({low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]});
}

template <Datatype HALF>
__global__ void narrow(const Conversion job) {
    await_earlier_kernels();
    FOR_GRID(pack, job.count / HALVES) {
        static_cast<Pack<HALF> *>(job.to)[pack] = narrowed<HALF>(job.from, pack * HALVES);
    }
}

constexpr size_t BLOCK_HALVES = size_t{BLOCK} * HALVES;

struct NarrowingJob {
    Narrowings narrowings;
    size_t ends[MOST_NARROWINGS]; // of each one's blocks
};

template <Datatype HALF>
__global__ void narrow_several(const __grid_constant__ NarrowingJob job) {
    await_earlier_kernels();
    unsigned which = 0;
    for (unsigned step = MOST_NARROWINGS / 2; step > 0; step /= 2)
        if (job.ends[which + step - 1] <= blockIdx.x) which += step;
    const Narrowing &own = job.narrowings.items[which];
    const size_t index =
        (job.ends[which] - 1 - blockIdx.x) * BLOCK_HALVES + size_t{threadIdx.x} * HALVES;
    const int count = elements_before(own.count, index, HALVES);
    if (count == HALVES && is_pack_aligned(own.from) && is_pack_aligned(own.to)) {
        static_cast<Pack<HALF> *>(own.to)[index / HALVES] = narrowed<HALF>(own.from, index);
        return;
    }
    for (size_t i = index; i < index + count; i++)
        store_float(own.to, HALF, i, static_cast<const float *>(own.from)[i]);
}

} // namespace

void cuda_narrow(Lane *lane, const Narrowings *narrowings) {
    NarrowingJob job = {*narrowings};
    size_t blocks = 0;
    for (size_t i = 0; i < MOST_NARROWINGS; i++) {
        if (i < narrowings->count) blocks += divide_up(narrowings->items[i].count, BLOCK_HALVES);
        job.ends[i] = blocks;
    }
    cuda_launch(lane,
                narrowings->datatype == DATATYPE_FP16 ? narrow_several<DATATYPE_FP16>
                                                      : narrow_several<DATATYPE_BF16>,
                {blocks}, job);
}

bool cuda_convert_packs(Lane *lane, const Tasks *tasks) {
    const Conversion job = {tasks->x.data, tasks->result.data, tasks->count};
    if (!tasks_widen_or_narrow(tasks) || job.count % HALVES != 0 || !is_pack_aligned(job.from) ||
        !is_pack_aligned(job.to))
        return false;
    void (*kernel)(Conversion) = nullptr;
    if (tasks->result.datatype == DATATYPE_FP32)
        kernel = tasks->x.datatype == DATATYPE_FP16 ? widen<DATATYPE_FP16> : widen<DATATYPE_BF16>;
    else
        kernel =
            tasks->result.datatype == DATATYPE_FP16 ? narrow<DATATYPE_FP16> : narrow<DATATYPE_BF16>;
    cuda_launch(lane, kernel, grid_over(job.count / HALVES), job);
    return true;
}

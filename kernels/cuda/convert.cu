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
__global__ void narrow(const Conversion job) {
    await_earlier_kernels();
    FOR_GRID(pack, job.count / HALVES) {
        Singles low;
        Singles high;
        low.load(job.from, pack * HALVES);
        high.load(job.from, pack * HALVES + Singles::SIZE);
        static_cast<Pack<HALF> *>(job.to)[pack] =
            Pack<HALF>::of({low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]});
    }
}

} // namespace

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

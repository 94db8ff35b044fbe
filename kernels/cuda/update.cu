// The launches of an optimizer step: its tables, the norm, the check, and the update itself.
#include "kernels/cuda/update.cuh"

#include "kernels/cuda/reduce.cuh"

namespace {

struct Inspection {
    UpdateJob job;
    bool check_finite;
    Squares *squares; // one for each chunk; NULL if no norm is wanted
};

struct Findings {
    double largest; // NaN if there is one
    Squares squares;
};

template <Datatype TYPE>
DEVICE Findings inspect_quads(const UpdateTensor &tensor, size_t chunk, bool wants_squares) {
    using Element = std::conditional_t<TYPE == DATATYPE_FP16 || TYPE == DATATYPE_BF16, uint16_t,
                                       typename Storage<TYPE>::Real>;
    using Real = typename Storage<TYPE>::Real;
    Quad<Element> quads[QUADS_PER_THREAD];
#pragma unroll
    for (size_t k = 0; k < QUADS_PER_THREAD; k++) {
        const size_t start = quad_start(tensor, chunk, k);
        quads[k] =
            Quad<Element>::load(tensor.gradient, start, elements_before(tensor.count, start, QUAD));
    }
    Real largest = 0;
    Squares squares = {0, 0};
#pragma unroll
    for (size_t i = 0; i < QUADS_PER_THREAD * QUAD; i++) {
        const Real size = fabs(load_real<Real>(quads[i / QUAD].elements, TYPE, i % QUAD));
        largest = size > largest || isnan(size) ? size : largest;
        if (!wants_squares) continue;
        const double wide = size;
        squares.plain += wide * wide;
        if (TYPE == DATATYPE_FP64)
            squares.scaled += (wide * SQUARES_SCALE) * (wide * SQUARES_SCALE);
    }
    return {largest, squares};
}

DEVICE Findings inspect_chunk(const UpdateTensor &tensor, size_t chunk, bool wants_squares) {
    switch (tensor.gradient_datatype) {
    case DATATYPE_FP16: return inspect_quads<DATATYPE_FP16>(tensor, chunk, wants_squares);
    case DATATYPE_BF16: return inspect_quads<DATATYPE_BF16>(tensor, chunk, wants_squares);
    case DATATYPE_FP32: return inspect_quads<DATATYPE_FP32>(tensor, chunk, wants_squares);
    default: return inspect_quads<DATATYPE_FP64>(tensor, chunk, wants_squares);
    }
}

__global__ __launch_bounds__(BLOCK) void inspect(const Inspection inspection) {
    await_earlier_kernels();
    const UpdateJob &job = inspection.job;
    // Last first, so that the update finds its first gradients still in the cache.
    const size_t chunk = gridDim.x - 1 - blockIdx.x;
    const size_t index = tensor_of_chunk(job.tensors, job.tensor_count, chunk);
    const UpdateTensor tensor = job.tensors[index];
    const double limit =
        gradient_limit(static_cast<Datatype>(tensor.datatype), job.gradient_factor());
    const Findings findings = inspect_chunk(tensor, chunk, inspection.squares != nullptr);
    const bool unusable = inspection.check_finite && !(findings.largest <= limit);
    if (__any_sync(ALL_LANES, unusable) && threadIdx.x % WARP == 0)
        job.faults.record(index, FAULT_BAD_GRADIENT);
    if (!inspection.squares) return;
    const Squares squares = {block_sum(findings.squares.plain), block_sum(findings.squares.scaled)};
    if (threadIdx.x == 0) inspection.squares[chunk] = squares;
}

struct Clipping {
    const Squares *squares;
    size_t chunks;
    double grad_scale;
    double max_grad_norm;
    double *norm;
    double *factor;
};

__global__ __launch_bounds__(BLOCK) void work_out_clipping(const Clipping clipping) {
    await_earlier_kernels();
    Squares own = {0, 0};
#pragma unroll 8
    for (size_t chunk = threadIdx.x; chunk < clipping.chunks; chunk += BLOCK) {
        own.plain += clipping.squares[chunk].plain;
        own.scaled += clipping.squares[chunk].scaled;
    }
    const Squares total = {block_sum(own.plain), block_sum(own.scaled)};
    if (threadIdx.x != 0) return;
    const double norm = gradient_norm(total, clipping.grad_scale);
    *clipping.norm = norm;
    *clipping.factor = clipped_factor(norm, clipping.max_grad_norm, clipping.grad_scale);
}

// Returns where the factor will be.
const double *measure_norm(Lane *lane, const Update *update, UpdateJob job, Squares *squares) {
    job.factor = 0;
    cuda_launch(lane, inspect, {update->chunk_count},
                Inspection{job, update->check_finite, squares});
    double *factor = &cuda_lane(lane)->memory->gradient_factor;
    cuda_launch(lane, work_out_clipping, {1},
                Clipping{squares, update->chunk_count, update->grad_scale, update->max_grad_norm,
                         update->grad_norm, factor});
    return factor;
}

} // namespace

void cuda_update(Lane *lane, const Update *update) {
    auto *tensors = static_cast<UpdateTensor *>(update->scratch);
    auto *rules = reinterpret_cast<UpdateRule *>(tensors + update->tensor_count);
    cuda_copy_tables(lane, tensors,
                     {{update->tensors, update->tensor_count * sizeof *tensors},
                      {update->rules, update->rule_count * sizeof *rules}});
    UpdateJob job = {tensors, rules,          update->tensor_count, 1 / update->grad_scale,
                     nullptr, faults_of(lane)};
    if (update->max_grad_norm > 0)
        job.clipped_factor = measure_norm(lane, update, job,
                                          reinterpret_cast<Squares *>(rules + update->rule_count));
    if (needs_size_check(update))
        cuda_launch(lane, inspect, {update->chunk_count}, Inspection{job, true, nullptr});
    if (update->signals_checks) cuda_signal_checks(lane);
    if (update->has_precision[0]) train_cuda_32(lane, job, update->chunk_count);
    if (update->has_precision[1]) train_cuda_64(lane, job, update->chunk_count);
}

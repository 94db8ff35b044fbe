#include "kernels/cuda/update.cuh"

#include "kernels/math/update_formula.h"

namespace {

using Reals = Quad<real>;
using Halves = Quad<uint16_t>;

// Scaled in double, since neither the factor nor an FP64 gradient need fit a float.
template <typename Element>
DEVICE Reals scaled_gradient(const UpdateTensor &tensor, Datatype datatype, double factor,
                             size_t start, int length) {
    const auto given = Quad<Element>::load(tensor.gradient, start, length);
    Reals scaled;
#pragma unroll
    for (size_t i = 0; i < QUAD; i++)
        scaled.elements[i] =
            factor == 1 ? load_real<real>(given.elements, datatype, i)
                        : static_cast<real>(load_double(given.elements, datatype, i) * factor);
    return scaled;
}

DEVICE Reals load_gradient(const UpdateTensor &tensor, double factor, size_t start, int length) {
    switch (tensor.gradient_datatype) {
    case DATATYPE_FP16:
        return scaled_gradient<uint16_t>(tensor, DATATYPE_FP16, factor, start, length);
    case DATATYPE_BF16:
        return scaled_gradient<uint16_t>(tensor, DATATYPE_BF16, factor, start, length);
    case DATATYPE_FP32: return scaled_gradient<float>(tensor, DATATYPE_FP32, factor, start, length);
    default: return scaled_gradient<double>(tensor, DATATYPE_FP64, factor, start, length);
    }
}

DEVICE uint16_t to_half(real value, bool is_fp16) {
    const auto single = static_cast<float>(value);
    return is_fp16 ? fp16_from_float(single) : bf16_from_float(single);
}

DEVICE float from_half(uint16_t half, bool is_fp16) {
    return is_fp16 ? fp16_to_float(half) : bf16_to_float(half);
}

// Where the master no longer rounds to the parameter, someone has overwritten the parameter.
DEVICE real reloaded(real master, uint16_t parameter, bool is_fp16) {
    const float stored = from_half(parameter, is_fp16);
    return from_half(to_half(master, is_fp16), is_fp16) == stored ? master : stored;
}

DEVICE void train_quad(const UpdateTensor &tensor, UpdateMethod method, const real *rule,
                       double factor, size_t start, int length) {
    const bool has_master = REAL_BITS == 32 && tensor.state[STATE_MASTER];
    const bool is_fp16 = tensor.datatype == DATATYPE_FP16;
    void *precise = has_master ? tensor.state[STATE_MASTER] : tensor.parameter;
    Reals parameter = Reals::load(precise, start, length);
    Reals average = Reals::load(tensor.state[STATE_AVERAGE], start, length);
    Reals square = Reals::load(tensor.state[STATE_SQUARE_AVERAGE], start, length);
    Reals maximum = Reals::load(tensor.state[STATE_MAX_SQUARE_AVERAGE], start, length);
    Halves halves = Halves::load(has_master ? tensor.parameter : nullptr, start, length);
    const Reals gradient = load_gradient(tensor, factor, start, length);
#pragma unroll
    for (int i = 0; i < QUAD; i++) {
        Trained trained = {parameter.elements[i], average.elements[i], square.elements[i],
                           maximum.elements[i]};
        if (has_master)
            trained.parameter = reloaded(trained.parameter, halves.elements[i], is_fp16);
        trained = train(method, trained, gradient.elements[i], rule);
        if (has_master) halves.elements[i] = to_half(trained.parameter, is_fp16);
        parameter.elements[i] = trained.parameter;
        average.elements[i] = trained.average;
        square.elements[i] = trained.square_average;
        maximum.elements[i] = trained.max_square_average;
    }
    parameter.store(precise, start, length);
    average.store(tensor.state[STATE_AVERAGE], start, length);
    square.store(tensor.state[STATE_SQUARE_AVERAGE], start, length);
    maximum.store(tensor.state[STATE_MAX_SQUARE_AVERAGE], start, length);
    if (has_master) halves.store(tensor.parameter, start, length);
}

__global__ __launch_bounds__(BLOCK) void PASS_NAME(train_chunk)(const UpdateJob job) {
    await_earlier_kernels();
    const bool stopped = job.faults.any();
    const double factor = job.gradient_factor();
    const UpdateTensor tensor =
        job.tensors[tensor_of_chunk(job.tensors, job.tensor_count, blockIdx.x)];
    if (stopped || datatype_computed(static_cast<Datatype>(tensor.datatype)) != REAL_DATATYPE)
        return;
    const UpdateRule &given = job.rules[tensor.rule];
    const UpdateMethod method = given.method;
    real rule[RULE_SIZE];
#pragma unroll
    for (int k = 0; k < RULE_SIZE; k++) rule[k] = static_cast<real>(given.coefficients[k]);
#pragma unroll 1
    for (size_t quad = 0; quad < QUADS_PER_THREAD; quad++) {
        const size_t start = quad_start(tensor, blockIdx.x, quad);
        if (start >= tensor.count) return;
        train_quad(tensor, method, rule, factor, start, elements_before(tensor.count, start, QUAD));
    }
}

} // namespace

void PASS_NAME(train)(Lane *lane, const UpdateJob &job, size_t chunks) {
    cuda_launch(lane, PASS_NAME(train_chunk), {chunks}, job);
}

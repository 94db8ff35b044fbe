#include "kernels/cpu/images.h"

// A half type's tensors are widened into the scratch.
static size_t widened_bytes(size_t count) {
    return round_up(count * sizeof(float), DEVICE_ALIGNMENT);
}

Status cpu_prepare_convolution(const Backend *backend, const Convolution *convolution,
                               size_t *scratch_bytes) {
    (void)backend;
    const size_t bytes =
        widened_bytes(convolution_x_count(convolution)) +
        widened_bytes(convolution_weight_count(convolution)) + widened_bytes(convolution->outputs) +
        widened_bytes(convolution_y_count(convolution)) * (1 + convolution->has_residual);
    if (datatype_is_half(convolution->datatype)) *scratch_bytes = max_size(*scratch_bytes, bytes);
    return STATUS_OK;
}

static void convolve(Lane *lane, const Convolution *convolution) {
    static const uint64_t zero = 0;
    const Tensor result = convolution_result(convolution);
    if (convolution->goal == CONVOLVE_FOR_WEIGHT) lane->backend->fill(lane, &result, &zero);
    if (convolution_is_depthwise(convolution))
        CPU_PASS(ConvolutionLoop, cpu_convolve_depthwise, lane, result.datatype)(lane, convolution);
    else
        CPU_PASS(ConvolutionLoop, cpu_convolve, lane, result.datatype)(lane, convolution);
}

static void convert(Lane *lane, Tensor from, Tensor to) {
    cpu_tasks(lane, &(Tasks){TASKS_CONVERT, tensor_count(&from), .x = from, .result = to});
}

// Advances the scratch past the copy. The result only gets its room.
static void *widen(Lane *lane, Convolution *wide, const void *halves, size_t count, bool is_read) {
    char *floats = wide->scratch;
    if (is_read)
        convert(lane, (Tensor){(void *)halves, wide->datatype, shape_vector(count)},
                (Tensor){floats, DATATYPE_FP32});
    wide->scratch = floats + widened_bytes(count);
    return floats;
}

static void convolve_halves(Lane *lane, const Convolution *convolution) {
    Convolution wide = *convolution;
    const size_t y_count = convolution_y_count(&wide);
    wide.x = widen(lane, &wide, wide.x, convolution_x_count(&wide), wide.goal != CONVOLVE_FOR_X);
    wide.weight = widen(lane, &wide, wide.weight, convolution_weight_count(&wide),
                        wide.goal != CONVOLVE_FOR_WEIGHT);
    wide.y = widen(lane, &wide, wide.y, y_count, wide.goal != CONVOLVE_FOR_Y);
    if (wide.has_bias) wide.bias = widen(lane, &wide, wide.bias, wide.outputs, true);
    if (wide.has_residual) wide.residual = widen(lane, &wide, wide.residual, y_count, true);
    wide.datatype = DATATYPE_FP32;
    convolve(lane, &wide);
    convert(lane, convolution_result(&wide), convolution_result(convolution));
}

void cpu_convolution(Lane *lane, const Convolution *convolution) {
    const Tensor result = convolution_result(convolution);
    if (tensor_count(&result) == 0) return;
    (datatype_is_half(result.datatype) ? convolve_halves : convolve)(lane, convolution);
}

void cpu_pooling(Lane *lane, const Pooling *pooling) {
    if (pooling->images * pooling->channels > 0)
        CPU_PASS(PoolingLoop, cpu_pool, lane, pooling->datatype)(lane, pooling);
}

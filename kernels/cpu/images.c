#include "kernels/cpu/images.h"

Status cpu_prepare_convolution(const Backend *backend, const Convolution *convolution,
                               size_t *scratch_bytes) {
    if (!datatype_is_half(convolution->datatype)) return STATUS_OK;
    return prepare_in_fp32(backend, convolution, scratch_bytes);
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

void cpu_convolution(Lane *lane, const Convolution *convolution) {
    const Tensor result = convolution_result(convolution);
    if (tensor_count(&result) == 0) return;
    (datatype_is_half(result.datatype) ? convolve_in_fp32 : convolve)(lane, convolution);
}

void cpu_pooling(Lane *lane, const Pooling *pooling) {
    if (pooling->images * pooling->channels > 0)
        CPU_PASS(PoolingLoop, cpu_pool, lane, pooling->datatype)(lane, pooling);
}

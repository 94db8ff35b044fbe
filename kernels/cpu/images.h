// The CPU back end's convolutions and poolings.
#pragma once

#include "kernels/convolution.h"
#include "kernels/cpu/cpu.h"
#include "kernels/pooling.h"

Status cpu_prepare_convolution(const Backend *backend, const Convolution *convolution,
                               size_t *scratch_bytes);
void cpu_convolution(Lane *lane, const Convolution *convolution);
void cpu_pooling(Lane *lane, const Pooling *pooling);

// The convolution's tensors have the pass's own type, and its result is not empty.
typedef void ConvolutionLoop(Lane *lane, const Convolution *convolution);
typedef void PoolingLoop(Lane *lane, const Pooling *pooling);

CPU_PASSES_DECLARE(ConvolutionLoop, cpu_convolve);
CPU_PASSES_DECLARE(ConvolutionLoop, cpu_convolve_depthwise);
CPU_PASSES_DECLARE(PoolingLoop, cpu_pool);

// A gradient by the weight adds up the rows of y in rounds, so that no task is long, and no sum
// takes its terms one by one.
static inline Split split_rounds(const Convolution *convolution) {
    enum { PIXELS_TO_A_ROUND = 4096 };
    return split_work(convolution->images * convolution->slides[DOWN].output,
                      divide_up(PIXELS_TO_A_ROUND, convolution->slides[ACROSS].output),
                      SIZE_MAX / 2);
}

// For pixels that each take `effort` steps. However many there are, no task is long.
static inline Split split_pixels_by_effort(size_t pixels, size_t effort) {
    return split_work(pixels, divide_up(2 * (size_t)TASK_ELEMENTS, effort), SIZE_MAX / 2);
}

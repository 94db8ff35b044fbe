// What conv2d and the poolings share. Their x is [N,C,H,W], or one image [C,H,W].
#pragma once

#include "kernels/convolution.h"
#include "kernels/ops/building.h"
#include "kernels/pooling.h"

// Counted from the end.
enum { IMAGE_CHANNELS = 3, IMAGE_HEIGHT = 2 };

static inline size_t image_dim(const Shape *shape, int from_end) {
    return shape->dims[shape->rank - from_end];
}

static inline size_t image_count(const Shape *shape) {
    return shape->rank > IMAGE_CHANNELS ? shape->dims[0] : 1;
}

Status check_is_images(const Call *call);
// Sets `output`, which is a symbol if `input` or `taps` is one. With `rounds_up`, a last window may
// reach past the padding.
Status slide_infer(const Call *call, Slide *slide, bool rounds_up);
// Gives the call's output x's shape, with these channels and the slides' lengths.
Status describe_images(Call *call, size_t channels, const Slide *slides);

bool op_is_convolution(const Op *op);
// Of a call of conv2d that has been checked. It has no tensors.
Convolution convolution_of(const Call *call, ConvolutionGoal goal);

enum { POOL_KERNEL_SIZE, POOL_STRIDE, POOL_PADDING };
#define POOL_PARAMETERS                                                                            \
    PAIR_PARAMETER("kernel_size", NAN, 1), PAIR_PARAMETER("stride", INFINITY, 1),                  \
        PAIR_PARAMETER("padding", 0, 0)

// An op's `variant`, and its further parameters.
enum { POOL_LARGEST, POOL_MEAN };
enum { LARGEST_DILATION = POOL_PADDING + 1, LARGEST_CEIL_MODE };
enum { MEAN_CEIL_MODE = POOL_PADDING + 1, MEAN_COUNTS_PADDING };

// The same for a pooling, as if the channels were last.
Pooling pooling_of(const Call *call);
Status pool_infer(Call *call);
Status pool_prepare(Call *call);
void pool_launch(Lane *lane, const Call *call);

static inline bool op_is_pooling(const Op *op) {
    return op->infer == pool_infer;
}

#define POOL_ROW(name, text, kind, ...)                                                            \
    ROW(name, .summary = (text), .inputs = {{"x", GRADIENT("grad_x")}}, .outputs = {DATA_OUTPUT},  \
        .parameters = {POOL_PARAMETERS, __VA_ARGS__}, .infer = pool_infer,                         \
        .prepare = pool_prepare, .forward = pool_launch, .backward = pool_launch,                  \
        .variant = (kind))

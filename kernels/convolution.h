// A convolution of images whose channels are their last dimension, or one of its gradients.
#pragma once

#include "kernels/backend.h"
#include "kernels/slide.h"

// Which of the three tensors is computed from the other two. For a gradient, `y` is the upstream
// one.
typedef enum { CONVOLVE_FOR_Y, CONVOLVE_FOR_X, CONVOLVE_FOR_WEIGHT } ConvolutionGoal;

// y = clamp(x * weight + bias + residual, lowest, highest). NaN goes through. A half type is
// rounded at the end, and perhaps also before the residual is added.
struct Convolution {
    ConvolutionGoal goal;
    Datatype datatype;
    size_t images;
    size_t inputs; // channels, of all groups
    size_t outputs;
    size_t groups;
    Slide slides[SLIDE_COUNT];
    bool tf32;
    bool may_round_often; // a half type's sums, as a model's precision allows
    void *x;              // [images, height, width, inputs]
    void *weight;         // as convolution_weight_layout() says
    void *y;
    void *scratch;
    // A gradient has none of these.
    bool has_bias;
    bool has_residual;
    bool clamps;
    const void *bias;
    const void *residual; // shaped as y
    double lowest;
    double highest;
};

// How a weight [outputs, inputs / groups, height, width] is stored: seen as `view`, and permuted.
typedef struct {
    Shape view;
    int order[MAX_RANK];
} WeightLayout;

WeightLayout convolution_weight_layout(const Convolution *convolution, bool is_host);
// The way back, but for the last view.
WeightLayout weight_layout_inverse(WeightLayout layout);

// How many of the result's channels lie side by side in that layout.
size_t convolution_block(const Convolution *convolution, bool is_host);

// The CPU computes so many of the result's channels at once.
enum { PANEL_CHANNELS = 64 };

HOST_DEVICE bool convolution_is_depthwise(const Convolution *convolution) {
    return convolution->groups > 1 && convolution->inputs == convolution->groups &&
           convolution->outputs == convolution->groups;
}

HOST_DEVICE size_t convolution_x_count(const Convolution *convolution) {
    return convolution->images * input_area(convolution->slides) * convolution->inputs;
}

HOST_DEVICE size_t convolution_y_count(const Convolution *convolution) {
    return convolution->images * output_area(convolution->slides) * convolution->outputs;
}

// The terms of each of y's sums.
HOST_DEVICE size_t convolution_depth(const Convolution *convolution) {
    return window_area(convolution->slides) * (convolution->inputs / convolution->groups);
}

HOST_DEVICE size_t convolution_weight_count(const Convolution *convolution) {
    return convolution->outputs * convolution_depth(convolution);
}

// As a vector.
Tensor convolution_result(const Convolution *convolution);

// For a half type: widens its tensors into the scratch, convolves those, and rounds the result.
Status prepare_in_fp32(const Backend *backend, const Convolution *convolution,
                       size_t *scratch_bytes);
void convolve_in_fp32(Lane *lane, const Convolution *convolution);

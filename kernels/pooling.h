// The largest or the mean of each window, in images whose channels are their last dimension.
#pragma once

#include "kernels/backend.h"
#include "kernels/slide.h"

struct Pooling {
    Datatype datatype;
    size_t images;
    size_t channels;
    Slide slides[SLIDE_COUNT];
    bool averages;
    bool counts_padding; // in a mean
    // Then `y` is the upstream gradient, and `grad_x` is written.
    bool backward;
    const void *x;
    void *y;
    void *grad_x;
    void *scratch;
};

// The gradient of the largest notes which pixel of its image each window chose.
typedef uint32_t Choice;
#define NO_CHOICE UINT32_MAX

static inline Status pooling_prepare(const Pooling *pooling, size_t *scratch_bytes) {
    if (!pooling->backward || pooling->averages) return STATUS_OK;
    if (input_area(pooling->slides) >= NO_CHOICE)
        return fail(STATUS_UNSUPPORTED, "its gradient takes no image of 2^32 pixels or more");
    *scratch_bytes =
        pooling->images * output_area(pooling->slides) * pooling->channels * sizeof(Choice);
    return STATUS_OK;
}

// What a mean divides by, along one dimension.
HOST_DEVICE size_t pooling_span(const Pooling *pooling, int dimension, size_t output) {
    const Slide *slide = &pooling->slides[dimension];
    if (pooling->counts_padding)
        return min_size(slide->taps, slide->input + 2 * slide->padding - output * slide->stride);
    const Interval taps = slide_taps(slide, output);
    return taps.end - taps.first;
}

// The outputs whose windows reach over `source`. With a dilation, some may have no tap on it.
HOST_DEVICE Interval pooling_readers(const Slide *slide, size_t source) {
    const size_t at = source + slide->padding;
    const size_t reach = (slide->taps - 1) * slide->dilation;
    const Interval readers = {at > reach ? divide_up(at - reach, slide->stride) : 0,
                              min_size(at / slide->stride + 1, slide->output)};
    return readers;
}

// The geometry of a window that slides over images, as in a convolution or a pooling.
#pragma once

#include "kernels/tensor.h"

enum { DOWN, ACROSS, SLIDE_COUNT };

// Along the height or the width.
typedef struct {
    size_t input; // lengths
    size_t output;
    size_t taps;
    size_t stride;
    size_t padding;
    size_t dilation;
} Slide;

typedef struct {
    size_t first;
    size_t end;
} Interval;

typedef struct {
    size_t image;
    size_t row;
    size_t column;
} Pixel;

// Where a tap of an output's window lies. In the padding it is not below `input`.
HOST_DEVICE size_t slide_source(const Slide *slide, size_t output, size_t tap) {
    return output * slide->stride + tap * slide->dilation - slide->padding;
}

// The output whose window has that tap at `source`. If there is none, it is not below `output`.
HOST_DEVICE size_t slide_target(const Slide *slide, size_t source, size_t tap) {
    const size_t start = source + slide->padding - tap * slide->dilation;
    if (slide->stride == 1) return start;
    return start <= source + slide->padding && start % slide->stride == 0 ? start / slide->stride
                                                                          : SIZE_MAX;
}

// The i below `count` for which start + i * step lies in the input, counting from the padding.
HOST_DEVICE Interval slide_inside(const Slide *slide, size_t start, size_t step, size_t count) {
    const size_t limit = slide->padding + slide->input;
    Interval inside = {0, count};
    if (start + count * step > limit)
        inside.end = start < limit ? min_size(divide_up(limit - start, step), count) : 0;
    if (start < slide->padding)
        inside.first = min_size(divide_up(slide->padding - start, step), inside.end);
    return inside;
}

// The taps of an output's window that are not in the padding.
HOST_DEVICE Interval slide_taps(const Slide *slide, size_t output) {
    return slide_inside(slide, output * slide->stride, slide->dilation, slide->taps);
}

// The outputs for which a tap is not.
HOST_DEVICE Interval slide_outputs(const Slide *slide, size_t tap) {
    return slide_inside(slide, tap * slide->dilation, slide->stride, slide->output);
}

HOST_DEVICE Pixel pixel_at(size_t index, size_t height, size_t width) {
    const Pixel pixel = {index / width / height, index / width % height, index % width};
    return pixel;
}

HOST_DEVICE size_t input_pixel(const Slide *slides, size_t image, size_t row, size_t column) {
    return (image * slides[DOWN].input + row) * slides[ACROSS].input + column;
}

HOST_DEVICE size_t output_pixel(const Slide *slides, size_t image, size_t row, size_t column) {
    return (image * slides[DOWN].output + row) * slides[ACROSS].output + column;
}

HOST_DEVICE size_t input_area(const Slide *slides) {
    return slides[DOWN].input * slides[ACROSS].input;
}

HOST_DEVICE size_t output_area(const Slide *slides) {
    return slides[DOWN].output * slides[ACROSS].output;
}

HOST_DEVICE size_t window_area(const Slide *slides) {
    return slides[DOWN].taps * slides[ACROSS].taps;
}

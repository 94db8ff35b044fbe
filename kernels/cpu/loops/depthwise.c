// A convolution in which each channel has a window of its own. The weight is [taps, channels].
#include "kernels/cpu/loops/panel.h"

#include <string.h>

typedef struct {
    const Convolution *convolution;
    Split split;    // of the result's pixels
    Interval lines; // of y, in this round
} Job;

// A constant count keeps the sums in registers.
#define FOR_PANELS(function, channels, ...)                                                        \
    for (size_t first = 0; first < (channels); first += PANEL_CHANNELS)                            \
        if (first + PANEL_CHANNELS <= (channels))                                                  \
            function(__VA_ARGS__, first, PANEL_CHANNELS);                                          \
        else                                                                                       \
            function(__VA_ARGS__, first, (channels) - first)

FORMULA void add_products(real *restrict sums, const real *a, const real *b, size_t count) {
    for (size_t i = 0; i < count; i++) sums[i] += a[i] * b[i];
}

FORMULA void add_sums(real *restrict totals, const real *sums, size_t count) {
    for (size_t i = 0; i < count; i++) totals[i] += sums[i];
}

FORMULA void compute_y(const Convolution *convolution, size_t index, Pixel pixel,
                       const Interval *taps, size_t first, size_t count) {
    const Slide *slides = convolution->slides;
    const size_t channels = convolution->outputs;
    const real *x = (const real *)convolution->x + first;
    const real *weights = (const real *)convolution->weight + first;
    Sums totals = {0};
    for (size_t down = taps[DOWN].first; down < taps[DOWN].end; down++) {
        const size_t line =
            input_pixel(slides, pixel.image, slide_source(&slides[DOWN], pixel.row, down), 0);
        Sums sums = {0};
        for (size_t across = taps[ACROSS].first; across < taps[ACROSS].end; across++)
            add_products(sums.at,
                         x + (line + slide_source(&slides[ACROSS], pixel.column, across)) *
                                 channels,
                         weights + (down * slides[ACROSS].taps + across) * channels, count);
        add_sums(totals.at, sums.at, count);
    }
    write_result(convolution, totals.at, index, first, count);
}

static void compute_y_pixels(void *context, size_t task) {
    const Job *job = context;
    const Slide *slides = job->convolution->slides;
    for (size_t i = task_start(&job->split, task); i < task_end(&job->split, task); i++) {
        const Pixel pixel = pixel_at(i, slides[DOWN].output, slides[ACROSS].output);
        const Interval taps[] = {slide_taps(&slides[DOWN], pixel.row),
                                 slide_taps(&slides[ACROSS], pixel.column)};
        FOR_PANELS(compute_y, job->convolution->outputs, job->convolution, i, pixel, taps);
    }
}

FORMULA void compute_x(const Convolution *convolution, size_t index, Pixel pixel, size_t first,
                       size_t count) {
    const Slide *slides = convolution->slides;
    const size_t channels = convolution->outputs;
    const real *y = (const real *)convolution->y + first;
    const real *weights = (const real *)convolution->weight + first;
    Sums totals = {0};
    for (size_t down = 0; down < slides[DOWN].taps; down++) {
        const size_t row = slide_target(&slides[DOWN], pixel.row, down);
        if (row >= slides[DOWN].output) continue;
        Sums sums = {0};
        for (size_t across = 0; across < slides[ACROSS].taps; across++) {
            const size_t column = slide_target(&slides[ACROSS], pixel.column, across);
            if (column < slides[ACROSS].output)
                add_products(sums.at, y + output_pixel(slides, pixel.image, row, column) * channels,
                             weights + (down * slides[ACROSS].taps + across) * channels, count);
        }
        add_sums(totals.at, sums.at, count);
    }
    write_result(convolution, totals.at, index, first, count);
}

static void compute_x_pixels(void *context, size_t task) {
    const Job *job = context;
    const Slide *slides = job->convolution->slides;
    for (size_t i = task_start(&job->split, task); i < task_end(&job->split, task); i++) {
        const Pixel pixel = pixel_at(i, slides[DOWN].input, slides[ACROSS].input);
        FOR_PANELS(compute_x, job->convolution->outputs, job->convolution, i, pixel);
    }
}

FORMULA void add_to_tap(const Job *job, size_t tap, size_t first, size_t count) {
    const Convolution *convolution = job->convolution;
    const Slide *slides = convolution->slides;
    const size_t channels = convolution->outputs;
    const size_t across = tap % slides[ACROSS].taps;
    const Interval columns = slide_outputs(&slides[ACROSS], across);
    const real *x = (const real *)convolution->x + first;
    const real *y = (const real *)convolution->y + first;
    Sums totals = {0};
    for (size_t line = job->lines.first; line < job->lines.end; line++) {
        const size_t row =
            slide_source(&slides[DOWN], line % slides[DOWN].output, tap / slides[ACROSS].taps);
        if (row >= slides[DOWN].input) continue;
        const size_t start = input_pixel(slides, line / slides[DOWN].output, row, 0);
        Sums sums = {0};
        for (size_t column = columns.first; column < columns.end; column++)
            add_products(sums.at,
                         x + (start + slide_source(&slides[ACROSS], column, across)) * channels,
                         y + (line * slides[ACROSS].output + column) * channels, count);
        add_sums(totals.at, sums.at, count);
    }
    add_sums((real *)convolution->weight + tap * channels + first, totals.at, count);
}

static void add_to_weights(void *context, size_t tap) {
    const Job *job = context;
    FOR_PANELS(add_to_tap, job->convolution->outputs, job, tap);
}

void PASS_NAME(cpu_convolve_depthwise)(Lane *lane, const Convolution *convolution) {
    Job job = {convolution};
    const size_t taps = window_area(convolution->slides);
    if (convolution->goal == CONVOLVE_FOR_WEIGHT) {
        const Split rounds = split_rounds(convolution);
        for (size_t round = 0; round < rounds.tasks; round++) {
            job.lines = (Interval){task_start(&rounds, round), task_end(&rounds, round)};
            cpu_run_tasks(lane, add_to_weights, &job, taps);
        }
        return;
    }
    const bool is_for_x = convolution->goal == CONVOLVE_FOR_X;
    const size_t area = (is_for_x ? input_area : output_area)(convolution->slides);
    job.split = split_pixels_by_effort(convolution->images * area, taps * convolution->outputs);
    cpu_run_tasks(lane, is_for_x ? compute_x_pixels : compute_y_pixels, &job, job.split.tasks);
}

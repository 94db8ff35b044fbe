#include "kernels/cpu/images.h"
#include "kernels/cpu/loops/block.h"
#include "kernels/math/scalar.h"

// So many channels are pooled at once.
enum { STRIP = 128 };

typedef struct Job Job;
typedef void PixelLoop(const Job *job, size_t index, Pixel pixel, size_t channel, size_t count);

struct Job {
    const Pooling *pooling;
    PixelLoop *loop;
    size_t height; // of what the loop writes
    size_t width;
    Split split;
};

static const real *read_strip(const Pooling *pooling, const void *data, size_t pixel,
                              size_t channel, size_t count, real *room) {
    const size_t first = pixel * pooling->channels + channel;
    if (pooling->datatype == REAL_DATATYPE) return (const real *)data + first;
    block_read(room, data, pooling->datatype, first, count);
    return room;
}

static void write_strip(const Pooling *pooling, void *data, size_t pixel, size_t channel,
                        size_t count, const real *values) {
    block_write(values, data, pooling->datatype, pixel * pooling->channels + channel, count);
}

// As in PyTorch, it is the first of equals, and the last NaN. `choices` may be NULL.
FORMULA void find_largest(const Pooling *pooling, Pixel pixel, size_t channel, size_t count,
                          real *restrict largest, Choice *restrict choices) {
    const Slide *slides = pooling->slides;
    const Interval rows = slide_taps(&slides[DOWN], pixel.row);
    const Interval columns = slide_taps(&slides[ACROSS], pixel.column);
    real room[STRIP];
    for (size_t i = 0; i < count; i++) largest[i] = -(real)INFINITY;
    for (size_t i = 0; choices && i < count; i++) choices[i] = NO_CHOICE;
    for (size_t down = rows.first; down < rows.end; down++) {
        const size_t row = slide_source(&slides[DOWN], pixel.row, down);
        const size_t line = input_pixel(slides, pixel.image, row, 0);
        for (size_t tap = columns.first; tap < columns.end; tap++) {
            const size_t column = slide_source(&slides[ACROSS], pixel.column, tap);
            const real *x = read_strip(pooling, pooling->x, line + column, channel, count, room);
            const Choice here = (Choice)input_pixel(slides, 0, row, column);
            for (size_t i = 0; i < count; i++) {
                const bool wins = (x[i] > largest[i]) | (isnan(x[i]) != 0);
                largest[i] = wins ? x[i] : largest[i];
                if (choices) choices[i] = wins | (choices[i] == NO_CHOICE) ? here : choices[i];
            }
        }
    }
}

static void take_largest(const Job *job, size_t index, Pixel pixel, size_t channel, size_t count) {
    real largest[STRIP];
    find_largest(job->pooling, pixel, channel, count, largest, NULL);
    write_strip(job->pooling, job->pooling->y, index, channel, count, largest);
}

static Choice *choices_of(const Pooling *pooling, size_t pixel, size_t channel) {
    return (Choice *)pooling->scratch + pixel * pooling->channels + channel;
}

static void choose(const Job *job, size_t index, Pixel pixel, size_t channel, size_t count) {
    real largest[STRIP];
    find_largest(job->pooling, pixel, channel, count, largest,
                 choices_of(job->pooling, index, channel));
}

static double divisor_of(const Pooling *pooling, size_t row, size_t column) {
    return (double)(pooling_span(pooling, DOWN, row) * pooling_span(pooling, ACROSS, column));
}

static void take_mean(const Job *job, size_t index, Pixel pixel, size_t channel, size_t count) {
    const Pooling *pooling = job->pooling;
    const Slide *slides = pooling->slides;
    const Interval rows = slide_taps(&slides[DOWN], pixel.row);
    const Interval columns = slide_taps(&slides[ACROSS], pixel.column);
    double sums[STRIP];
    real room[STRIP];
    for (size_t i = 0; i < count; i++) sums[i] = 0;
    for (size_t down = rows.first; down < rows.end; down++) {
        const size_t row = slide_source(&slides[DOWN], pixel.row, down);
        const size_t line = input_pixel(slides, pixel.image, row, 0);
        for (size_t tap = columns.first; tap < columns.end; tap++) {
            const size_t column = slide_source(&slides[ACROSS], pixel.column, tap);
            const real *x = read_strip(pooling, pooling->x, line + column, channel, count, room);
            for (size_t i = 0; i < count; i++) sums[i] += (double)x[i];
        }
    }
    const double share = 1 / divisor_of(pooling, pixel.row, pixel.column);
    for (size_t i = 0; i < count; i++) room[i] = (real)(sums[i] * share);
    write_strip(pooling, pooling->y, index, channel, count, room);
}

static void gather_gradient(const Job *job, size_t index, Pixel pixel, size_t channel,
                            size_t count) {
    const Pooling *pooling = job->pooling;
    const Slide *slides = pooling->slides;
    const Interval rows = pooling_readers(&slides[DOWN], pixel.row);
    const Interval columns = pooling_readers(&slides[ACROSS], pixel.column);
    const Choice here = (Choice)input_pixel(slides, 0, pixel.row, pixel.column);
    double sums[STRIP];
    real room[STRIP];
    for (size_t i = 0; i < count; i++) sums[i] = 0;
    for (size_t row = rows.first; row < rows.end; row++) {
        for (size_t column = columns.first; column < columns.end; column++) {
            const size_t reader = output_pixel(slides, pixel.image, row, column);
            const real *y = read_strip(pooling, pooling->y, reader, channel, count, room);
            if (pooling->averages) {
                const double share = 1 / divisor_of(pooling, row, column);
                for (size_t i = 0; i < count; i++) sums[i] += (double)y[i] * share;
                continue;
            }
            const Choice *choices = choices_of(pooling, reader, channel);
            for (size_t i = 0; i < count; i++) sums[i] += (double)(choices[i] == here ? y[i] : 0);
        }
    }
    for (size_t i = 0; i < count; i++) room[i] = (real)sums[i];
    write_strip(pooling, pooling->grad_x, index, channel, count, room);
}

static void run_task(void *context, size_t task) {
    const Job *job = context;
    const size_t channels = job->pooling->channels;
    for (size_t i = task_start(&job->split, task); i < task_end(&job->split, task); i++) {
        const Pixel pixel = pixel_at(i, job->height, job->width);
        for (size_t channel = 0; channel < channels; channel += STRIP)
            job->loop(job, i, pixel, channel, min_size(STRIP, channels - channel));
    }
}

static void run(Lane *lane, const Pooling *pooling, PixelLoop *loop, size_t height, size_t width) {
    const size_t taps = min_size(window_area(pooling->slides), input_area(pooling->slides));
    Job job = {pooling, loop, height, width,
               split_pixels_by_effort(pooling->images * height * width, taps * pooling->channels)};
    cpu_run_tasks(lane, run_task, &job, job.split.tasks);
}

void PASS_NAME(cpu_pool)(Lane *lane, const Pooling *pooling) {
    const Slide *slides = pooling->slides;
    if (!pooling->averages)
        run(lane, pooling, pooling->backward ? choose : take_largest, slides[DOWN].output,
            slides[ACROSS].output);
    else if (!pooling->backward)
        run(lane, pooling, take_mean, slides[DOWN].output, slides[ACROSS].output);
    if (pooling->backward)
        run(lane, pooling, gather_gradient, slides[DOWN].input, slides[ACROSS].input);
}

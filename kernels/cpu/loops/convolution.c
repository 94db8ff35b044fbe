// A convolution as a product for each tap, of the pixels where they lie. The order of each sum
// follows from the shapes, however the pixels are dealt out.
#include "kernels/cpu/loops/panel.h"

#include <string.h>

enum { MULTIPLY_ADDS_TO_A_TASK = 1 << 28, FEW_CHANNELS = 16 };

typedef struct {
    const Convolution *convolution;
    size_t sources; // a group's channels that are summed over
    size_t results; // and those that come of them
    size_t block;   // of the weight's layout
    size_t panels;  // to a group
    Split split;    // of the result's pixels, or of a tap's input channels
    Interval lines; // of y, in this round
} Job;

// Some of the result's channels.
typedef struct {
    size_t first;
    size_t count;
    size_t first_source;
    real *weights; // [taps, sources], with the job's block as their pitch
} Channels;

static Channels channels_of(const Job *job, size_t panel) {
    const size_t group = panel / job->panels;
    const size_t within = panel % job->panels * PANEL_CHANNELS;
    const size_t first = group * job->results + within;
    const size_t depth = window_area(job->convolution->slides) * job->sources;
    return (Channels){first, min_size(PANEL_CHANNELS, job->results - within), group * job->sources,
                      (real *)job->convolution->weight + (first - first % job->block) * depth +
                          first % job->block};
}

// A task's share of y or x.
typedef struct {
    const Job *job;
    Channels channels;
    size_t count;
    Pixel pixels[PANEL_ROWS];
    // The first `whole` of these take each row of their windows as one run of x.
    uint8_t order[PANEL_ROWS];
    size_t whole;
    Sums sums[PANEL_ROWS];
} Share;

static void multiply_taps(const Share *share, const PanelRows *rows, size_t first, size_t count) {
    const Job *job = share->job;
    panel_multiply(rows, (Panel){share->channels.weights + first * job->sources * job->block,
                                 count * job->sources, share->channels.count, job->block});
}

// NULL if the pixel has no term for that tap.
// NOLINTBEGIN(clang-analyzer-core.NullPointerArithm): x and y are never NULL
static const real *terms_of(const Share *share, const Pixel *pixel, size_t down, size_t across) {
    const Convolution *convolution = share->job->convolution;
    const Slide *slides = convolution->slides;
    if (convolution->goal == CONVOLVE_FOR_Y) {
        const size_t row = slide_source(&slides[DOWN], pixel->row, down);
        const size_t column = slide_source(&slides[ACROSS], pixel->column, across);
        if (row >= slides[DOWN].input || column >= slides[ACROSS].input) return NULL;
        return (const real *)convolution->x + share->channels.first_source +
               input_pixel(slides, pixel->image, row, column) * convolution->inputs;
    }
    const size_t row = slide_target(&slides[DOWN], pixel->row, down);
    const size_t column = slide_target(&slides[ACROSS], pixel->column, across);
    if (row >= slides[DOWN].output || column >= slides[ACROSS].output) return NULL;
    return (const real *)convolution->y + share->channels.first_source +
           output_pixel(slides, pixel->image, row, column) * convolution->outputs;
}
// NOLINTEND(clang-analyzer-core.NullPointerArithm)

static void add_taps(Share *share, size_t down, size_t across, bool as_whole_row) {
    const size_t width = share->job->convolution->slides[ACROSS].taps;
    PanelRows rows;
    rows.count = 0;
    rows.step = 1;
    const Interval places =
        as_whole_row ? (Interval){0, share->whole} : (Interval){share->whole, share->count};
    for (size_t place = places.first; place < places.end; place++) {
        const size_t i = share->order[place];
        const real *terms = terms_of(share, &share->pixels[i], down, across);
        if (terms) add_row(&rows, terms, &share->sums[i]);
    }
    multiply_taps(share, &rows, down * width + across, as_whole_row ? width : 1);
}

// One tap of a few channels is too short a sum to be worth its loop.
static bool takes_whole_rows(const Convolution *convolution, size_t column) {
    const Slide *across = &convolution->slides[ACROSS];
    return convolution->goal == CONVOLVE_FOR_Y && convolution->inputs < FEW_CHANNELS &&
           convolution->groups == 1 && across->dilation == 1 &&
           slide_source(across, column, 0) < across->input &&
           slide_source(across, column, across->taps - 1) < across->input;
}

static void list_pixels(Share *share, size_t first) {
    const Convolution *convolution = share->job->convolution;
    const Slide *slides = convolution->slides;
    const bool is_for_y = convolution->goal == CONVOLVE_FOR_Y;
    const size_t height = is_for_y ? slides[DOWN].output : slides[DOWN].input;
    const size_t width = is_for_y ? slides[ACROSS].output : slides[ACROSS].input;
    share->whole = 0;
    for (size_t i = 0; i < share->count; i++) {
        share->pixels[i] = pixel_at(first + i, height, width);
        const bool is_whole = takes_whole_rows(convolution, share->pixels[i].column);
        share->order[is_whole ? share->whole : share->count - 1 - (i - share->whole)] = (uint8_t)i;
        share->whole += is_whole;
    }
}

static void compute_pixels(void *context, size_t task) {
    const Job *job = context;
    const Slide *slides = job->convolution->slides;
    const size_t first = task_start(&job->split, task % job->split.tasks);
    Share share;
    share.job = job;
    share.channels = channels_of(job, task / job->split.tasks);
    share.count = task_end(&job->split, task % job->split.tasks) - first;
    list_pixels(&share, first);
    memset(share.sums, 0, share.count * sizeof(Sums));
    for (size_t down = 0; job->sources > 0 && down < slides[DOWN].taps; down++) {
        if (share.whole > 0) add_taps(&share, down, 0, true);
        for (size_t across = 0; share.whole < share.count && across < slides[ACROSS].taps; across++)
            add_taps(&share, down, across, false);
    }
    for (size_t i = 0; i < share.count; i++)
        write_result(job->convolution, share.sums[i].at, first + i, share.channels.first,
                     share.channels.count);
}

// Each thread gets a few tasks, of even sizes.
static Split split_pixels(const Lane *lane, const Job *job, size_t pixels) {
    const size_t panels = job->panels * job->convolution->groups;
    const size_t work = window_area(job->convolution->slides) * job->sources * PANEL_CHANNELS;
    const size_t most = min_size(PANEL_ROWS, divide_up(MULTIPLY_ADDS_TO_A_TASK, work + 1));
    const size_t parts =
        max_size(divide_up(pixels, most), divide_up(2 * (size_t)lane->backend->processors, panels));
    return split_work(pixels, min_size(TILE_ROWS, most), parts);
}

// Adds one line of y's share to the sums, whose rows are input channels.
static void add_line(const Job *job, const Channels *channels, size_t tap, size_t line,
                     Interval sources, Sums *sums) {
    const Convolution *convolution = job->convolution;
    const Slide *slides = convolution->slides;
    const size_t across = tap % slides[ACROSS].taps;
    const Interval columns = slide_outputs(&slides[ACROSS], across);
    const size_t row =
        slide_source(&slides[DOWN], line % slides[DOWN].output, tap / slides[ACROSS].taps);
    if (row >= slides[DOWN].input || columns.first == columns.end) return;
    const size_t pixel = input_pixel(slides, line / slides[DOWN].output, row,
                                     slide_source(&slides[ACROSS], columns.first, across));
    const real *x = (const real *)convolution->x + pixel * convolution->inputs;
    const real *y = (const real *)convolution->y +
                    (line * slides[ACROSS].output + columns.first) * convolution->outputs;
    PanelRows rows;
    rows.count = 0;
    rows.step = slides[ACROSS].stride * convolution->inputs;
    for (size_t source = sources.first; source < sources.end; source++)
        add_row(&rows, x + channels->first_source + source, sums++);
    panel_multiply(&rows, (Panel){y + channels->first, columns.end - columns.first, channels->count,
                                  convolution->outputs});
}

static void add_to_weights(void *context, size_t task) {
    const Job *job = context;
    const size_t taps = window_area(job->convolution->slides);
    const size_t part = task % job->split.tasks;
    const size_t tap = task / job->split.tasks % taps;
    const Channels channels = channels_of(job, task / job->split.tasks / taps);
    const Interval sources = {task_start(&job->split, part), task_end(&job->split, part)};
    Sums sums[PANEL_ROWS];
    memset(sums, 0, (sources.end - sources.first) * sizeof(Sums));
    for (size_t line = job->lines.first; line < job->lines.end; line++)
        add_line(job, &channels, tap, line, sources, sums);
    for (size_t source = sources.first; source < sources.end; source++) {
        real *weights = channels.weights + (tap * job->sources + source) * job->block;
        for (size_t i = 0; i < channels.count; i++)
            weights[i] += sums[source - sources.first].at[i];
    }
}

static void find_weight_gradient(Lane *lane, Job *job) {
    const Convolution *convolution = job->convolution;
    const Split rounds = split_rounds(convolution);
    job->split = split_work(job->sources, TILE_ROWS, divide_up(job->sources, PANEL_ROWS));
    const size_t tasks =
        convolution->groups * job->panels * window_area(convolution->slides) * job->split.tasks;
    for (size_t round = 0; round < rounds.tasks; round++) {
        job->lines = (Interval){task_start(&rounds, round), task_end(&rounds, round)};
        cpu_run_tasks(lane, add_to_weights, job, tasks);
    }
}

void PASS_NAME(cpu_convolve)(Lane *lane, const Convolution *convolution) {
    const bool is_for_x = convolution->goal == CONVOLVE_FOR_X;
    Job job = {convolution,
               (is_for_x ? convolution->outputs : convolution->inputs) / convolution->groups,
               (is_for_x ? convolution->inputs : convolution->outputs) / convolution->groups,
               convolution_block(convolution, true)};
    job.panels = divide_up(job.results, PANEL_CHANNELS);
    if (convolution->goal == CONVOLVE_FOR_WEIGHT) {
        find_weight_gradient(lane, &job);
        return;
    }
    const size_t area = (is_for_x ? input_area : output_area)(convolution->slides);
    job.split = split_pixels(lane, &job, convolution->images * area);
    cpu_run_tasks(lane, compute_pixels, &job, convolution->groups * job.panels * job.split.tasks);
}

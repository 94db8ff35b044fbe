// Who computes a convolution: our tiles on the tensor cores, our depthwise kernel, or cuDNN. What
// none of them takes, such as an empty or an unaligned tensor, is summed term by term.
#include "kernels/cuda/images.cuh"

namespace {

// What follows the sums of the channels from y[index] on.
template <typename Values>
DEVICE void finish(const Convolution &convolution, Values sums, size_t index, size_t channel) {
    using Real = typename Values::Real;
    if (convolution.has_bias) sums.add(Values::of(convolution.bias, channel));
    if (convolution.has_residual) sums.add(Values::of(convolution.residual, index));
    if (convolution.clamps)
        sums.clamp(static_cast<Real>(convolution.lowest), static_cast<Real>(convolution.highest));
    sums.store(convolution.y, index);
}

// For sums that y holds.
template <Datatype TYPE, bool PACKED>
__global__ void finish_sums(const __grid_constant__ Convolution convolution) {
    await_earlier_kernels();
    using Values = Channels<TYPE, PACKED>;
    FOR_GRID(item, convolution_y_count(&convolution) / Values::SIZE) {
        const size_t index = item * Values::SIZE;
        finish(convolution, Values::of(convolution.y, index), index, index % convolution.outputs);
    }
}

// A thread takes so many neighbours in a row of y, which share its weights and its arithmetic on
// places.
constexpr unsigned STRIP = 4;

HOST_DEVICE size_t strips_across(const Convolution &convolution) {
    return divide_up(convolution.slides[ACROSS].output, STRIP);
}

HOST_DEVICE size_t strip_count(const Convolution &convolution) {
    return convolution.images * convolution.slides[DOWN].output * strips_across(convolution);
}

// Adds one row of the window, which lies on the line of x that starts at `line`.
template <typename Values>
DEVICE void add_row(const Convolution &convolution, Values (&sums)[STRIP], size_t line,
                    size_t column, size_t weight) {
    const Slide &across = convolution.slides[ACROSS];
    const size_t channels = convolution.outputs;
    for (size_t tap = 0; tap < across.taps; tap++, weight += channels) {
        const Values weights = Values::of(convolution.weight, weight);
        const size_t source = slide_source(&across, column, tap);
        const size_t first = line + source * channels;
        Values x[STRIP];
#pragma unroll
        for (unsigned i = 0; i < STRIP; i++)
            x[i] = Values::of_or_zero(convolution.x, first + i * across.stride * channels,
                                      source + i * across.stride < across.input);
#pragma unroll
        for (unsigned i = 0; i < STRIP; i++)
#pragma unroll
            for (int k = 0; k < Values::SIZE; k++) sums[i].at[k] += x[i].at[k] * weights.at[k];
    }
}

template <Datatype TYPE, bool PACKED>
__global__
__launch_bounds__(BLOCK,
                  2) void convolve_depthwise(const __grid_constant__ Convolution convolution) {
    await_earlier_kernels();
    using Values = Channels<TYPE, PACKED>;
    const Slide *slides = convolution.slides;
    const size_t channels = convolution.outputs;
    FOR_GRID(item, strip_count(convolution) * channels / Values::SIZE) {
        const size_t channel = item * Values::SIZE % channels;
        const Pixel strip = pixel_at(item * Values::SIZE / channels, slides[DOWN].output,
                                     strips_across(convolution));
        const size_t column = strip.column * STRIP;
        const Interval rows = slide_taps(&slides[DOWN], strip.row);
        Values sums[STRIP] = {};
        for (size_t down = rows.first; down < rows.end; down++) {
            const size_t row = slide_source(&slides[DOWN], strip.row, down);
            add_row(convolution, sums,
                    input_pixel(slides, strip.image, row, 0) * channels + channel, column,
                    down * slides[ACROSS].taps * channels + channel);
        }
        const size_t first =
            output_pixel(slides, strip.image, strip.row, column) * channels + channel;
#pragma unroll
        for (unsigned i = 0; i < STRIP; i++)
            if (column + i < slides[ACROSS].output)
                finish(convolution, sums[i], first + i * channels, channel);
    }
}

// One product of the convolution: its places in y and in the weight, and so in x.
struct Term {
    Pixel pixel; // of y
    size_t output;
    size_t tap;
    size_t input; // within the group
};

// The term `number` of the result's element `index`. Its pixel may lie outside y.
DEVICE Term term_at(const Convolution &convolution, size_t index, size_t number) {
    const Slide *slides = convolution.slides;
    const size_t inputs = convolution.inputs / convolution.groups;
    const size_t outputs = convolution.outputs / convolution.groups;
    const size_t taps = window_area(slides);
    if (convolution.goal == CONVOLVE_FOR_Y)
        return {pixel_at(index / convolution.outputs, slides[DOWN].output, slides[ACROSS].output),
                index % convolution.outputs, number / inputs, number % inputs};
    if (convolution.goal == CONVOLVE_FOR_WEIGHT)
        return {pixel_at(number, slides[DOWN].output, slides[ACROSS].output), index / inputs / taps,
                index / inputs % taps, index % inputs};
    const size_t tap = number / outputs;
    const size_t channel = index % convolution.inputs;
    const Pixel source =
        pixel_at(index / convolution.inputs, slides[DOWN].input, slides[ACROSS].input);
    return {{source.image, slide_target(&slides[DOWN], source.row, tap / slides[ACROSS].taps),
             slide_target(&slides[ACROSS], source.column, tap % slides[ACROSS].taps)},
            channel / inputs * outputs + number % outputs,
            tap,
            channel % inputs};
}

DEVICE double value_of(const Convolution &convolution, const Term &term) {
    const Slide *slides = convolution.slides;
    const Pixel &pixel = term.pixel;
    if (pixel.row >= slides[DOWN].output || pixel.column >= slides[ACROSS].output) return 0;
    const size_t row = slide_source(&slides[DOWN], pixel.row, term.tap / slides[ACROSS].taps);
    const size_t column =
        slide_source(&slides[ACROSS], pixel.column, term.tap % slides[ACROSS].taps);
    if (row >= slides[DOWN].input || column >= slides[ACROSS].input) return 0;
    const size_t inputs = convolution.inputs / convolution.groups;
    const size_t group = term.output / (convolution.outputs / convolution.groups);
    const auto factor = [&](ConvolutionGoal own, const void *data, size_t index) {
        return convolution.goal == own ? 1 : load_double(data, convolution.datatype, index);
    };
    return factor(CONVOLVE_FOR_X, convolution.x,
                  input_pixel(slides, pixel.image, row, column) * convolution.inputs +
                      group * inputs + term.input) *
           factor(CONVOLVE_FOR_WEIGHT, convolution.weight,
                  (term.output * window_area(slides) + term.tap) * inputs + term.input) *
           factor(CONVOLVE_FOR_Y, convolution.y,
                  output_pixel(slides, pixel.image, pixel.row, pixel.column) * convolution.outputs +
                      term.output);
}

struct TermJob {
    Convolution convolution;
    void *result;
    size_t count;
    size_t terms; // to each element
};

// A warp takes each element of the result.
template <Datatype TYPE>
__global__ void sum_terms(const __grid_constant__ TermJob job) {
    await_earlier_kernels();
    using Values = Channels<TYPE, false>;
    FOR_GRID(thread, job.count * WARP) {
        const size_t index = thread / WARP;
        double sum = 0;
        for (size_t number = thread % WARP; number < job.terms; number += WARP)
            sum += value_of(job.convolution, term_at(job.convolution, index, number));
        for (unsigned distance = WARP / 2; distance > 0; distance /= 2)
            sum += __shfl_down_sync(ALL_LANES, sum, distance);
        if (thread % WARP != 0) continue;
        const Values sums = Values::all(static_cast<typename Values::Real>(sum));
        if (job.convolution.goal == CONVOLVE_FOR_Y)
            finish(job.convolution, sums, index, index % job.convolution.outputs);
        else
            sums.store(job.result, index);
    }
}

void convolve_by_terms(Lane *lane, const Convolution &convolution) {
    const Tensor result = convolution_result(&convolution);
    TermJob job = {convolution, result.data, tensor_count(&result),
                   convolution_depth(&convolution)};
    if (convolution.goal == CONVOLVE_FOR_X)
        job.terms = window_area(convolution.slides) * (convolution.outputs / convolution.groups);
    if (convolution.goal == CONVOLVE_FOR_WEIGHT)
        job.terms = convolution.images * output_area(convolution.slides);
    cuda_launch(lane, FLOAT_KERNEL(sum_terms, convolution.datatype), grid_over(job.count * WARP),
                job);
}

size_t channels_at_once(const Convolution &convolution) {
    return ::channels_at_once(
        convolution.datatype, convolution.outputs,
        {convolution.x, convolution.weight, convolution.y, convolution.bias, convolution.residual});
}

void launch_finish(Lane *lane, const Convolution &convolution) {
    if (!convolution.has_bias && !convolution.has_residual && !convolution.clamps) return;
    const size_t size = channels_at_once(convolution);
    cuda_launch(lane, CHANNELS_KERNEL(finish_sums, convolution.datatype, size),
                grid_over(convolution_y_count(&convolution) / size), convolution);
}

bool convolve_by_cudnn(Lane *lane, const Convolution &convolution) {
    if (!cudnn_convolve(lane, convolution)) return false;
    launch_finish(lane, convolution);
    return true;
}

// cuDNN rounds a half type's sums before a bias can be added. With groups it rounds parts of them
// too, and does not say so.
bool rounds_too_often(const Convolution &convolution) {
    return datatype_is_half(convolution.datatype) && !convolution.may_round_often &&
           (convolution.has_bias || convolution.groups > 1);
}

enum Method : uint8_t { BY_TERMS, BY_DEPTHWISE_KERNEL, BY_TILES, BY_WIDENING, BY_CUDNN };

Method method_for(const Backend *backend, const Convolution &convolution) {
    if (convolution_x_count(&convolution) == 0 || convolution_y_count(&convolution) == 0)
        return BY_TERMS;
    if (convolution.goal == CONVOLVE_FOR_Y && convolution_is_depthwise(&convolution))
        return BY_DEPTHWISE_KERNEL;
    const bool has_tiles = cuda_of(const_cast<Backend *>(backend))->has_convolution_tiles;
    if (has_tiles && suits_tiles(convolution)) return BY_TILES;
    return rounds_too_often(convolution) ? BY_WIDENING : BY_CUDNN;
}

} // namespace

Status cuda_prepare_convolution(const Backend *backend, const Convolution *convolution,
                                size_t *scratch_bytes) {
    const Method method = method_for(backend, *convolution);
    if (method == BY_TILES) *scratch_bytes = max_size(*scratch_bytes, tiled_scratch(*convolution));
    if (method == BY_WIDENING) return prepare_in_fp32(backend, convolution, scratch_bytes);
    if (method != BY_CUDNN) return STATUS_OK;
    cuda_enter(const_cast<Backend *>(backend));
    return cudnn_prepare(*convolution, scratch_bytes);
}

void cuda_convolution(Lane *lane, const Convolution *convolution) {
    const Method method = method_for(lane->backend, *convolution);
    const bool is_aligned =
        is_pack_aligned(convolution->x) && is_pack_aligned(convolution->weight) &&
        is_pack_aligned(convolution->y) && is_pack_aligned(convolution->residual);
    if (method == BY_WIDENING) {
        convolve_in_fp32(lane, convolution);
    } else if (method == BY_DEPTHWISE_KERNEL) {
        const size_t size = channels_at_once(*convolution);
        cuda_launch(lane, CHANNELS_KERNEL(convolve_depthwise, convolution->datatype, size),
                    grid_over(strip_count(*convolution) * convolution->outputs / size),
                    *convolution);
    } else if (method == BY_TILES && is_aligned && is_pack_aligned(convolution->bias)) {
        convolve_by_tiles(lane, *convolution);
    } else if (method != BY_CUDNN || !is_aligned || !convolve_by_cudnn(lane, *convolution)) {
        convolve_by_terms(lane, *convolution);
    }
}

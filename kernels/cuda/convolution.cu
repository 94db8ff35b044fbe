// Who computes a convolution: our tiles on the tensor cores, our depthwise kernel, or cuDNN. What
// none of them takes, such as an empty or an unaligned tensor, is summed term by term.
#include "kernels/cuda/images.cuh"

namespace {

// What follows the sums of the channels from y[index] on.
template <typename Values>
DEVICE void finish(const Convolution &convolution, Values sums, size_t index) {
    using Real = typename Values::Real;
    if (convolution.has_bias) sums.add(Values::of(convolution.bias, index % convolution.outputs));
    if (convolution.has_residual) sums.add(Values::of(convolution.residual, index));
    if (convolution.clamps)
        sums.clamp(static_cast<Real>(convolution.lowest), static_cast<Real>(convolution.highest));
    sums.store(convolution.y, index);
}

// With no `weight`, the sums are 0. Otherwise y holds them.
template <Datatype TYPE, bool PACKED>
__global__ void finish_sums(const __grid_constant__ Convolution convolution) {
    await_earlier_kernels();
    using Values = Channels<TYPE, PACKED>;
    FOR_GRID(item, convolution_y_count(&convolution) / Values::SIZE) {
        const size_t index = item * Values::SIZE;
        finish(convolution, convolution.weight ? Values::of(convolution.y, index) : Values::all(0),
               index);
    }
}

template <Datatype TYPE, bool PACKED>
__global__ void convolve_depthwise(const __grid_constant__ Convolution convolution) {
    await_earlier_kernels();
    using Values = Channels<TYPE, PACKED>;
    const Slide *slides = convolution.slides;
    const size_t channels = convolution.outputs;
    FOR_GRID(item, convolution_y_count(&convolution) / Values::SIZE) {
        const size_t index = item * Values::SIZE;
        const size_t channel = index % channels;
        const Pixel pixel = pixel_at(index / channels, slides[DOWN].output, slides[ACROSS].output);
        const Interval rows = slide_taps(&slides[DOWN], pixel.row);
        const Interval columns = slide_taps(&slides[ACROSS], pixel.column);
        Values totals = Values::all(0);
        for (size_t down = rows.first; down < rows.end; down++) {
            size_t source =
                input_pixel(slides, pixel.image, slide_source(&slides[DOWN], pixel.row, down),
                            slide_source(&slides[ACROSS], pixel.column, columns.first)) *
                    channels +
                channel;
            size_t tap = (down * slides[ACROSS].taps + columns.first) * channels + channel;
            Values sums = Values::all(0);
            for (size_t left = columns.end - columns.first; left > 0; left--) {
                const Values x = Values::of(convolution.x, source);
                const Values weights = Values::of(convolution.weight, tap);
#pragma unroll
                for (int i = 0; i < Values::SIZE; i++) sums.at[i] += x.at[i] * weights.at[i];
                source += slides[ACROSS].dilation * channels;
                tap += channels;
            }
            totals.add(sums);
        }
        finish(convolution, totals, index);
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
            finish(job.convolution, sums, index);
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

// A half type's sums would be rounded before the bias is added, so they are added to it.
bool starts_from_bias(const Convolution &convolution) {
    return convolution.has_bias && datatype_is_half(convolution.datatype);
}

bool convolve_by_cudnn(Lane *lane, Convolution convolution) {
    const bool adds = starts_from_bias(convolution);
    if (adds) {
        Convolution spreading = convolution;
        spreading.weight = nullptr;
        spreading.has_residual = spreading.clamps = convolution.has_bias = false;
        launch_finish(lane, spreading);
    }
    if (!cudnn_convolve(lane, convolution, adds)) return false;
    launch_finish(lane, convolution);
    return true;
}

enum Method { BY_TERMS, BY_DEPTHWISE_KERNEL, BY_TILES, BY_CUDNN };

Method method_for(const Backend *backend, const Convolution &convolution) {
    if (convolution_x_count(&convolution) == 0 || convolution_y_count(&convolution) == 0)
        return BY_TERMS;
    if (convolution.goal == CONVOLVE_FOR_Y && convolution_is_depthwise(&convolution))
        return BY_DEPTHWISE_KERNEL;
    return suits_tiles(cuda_of(const_cast<Backend *>(backend)), convolution) ? BY_TILES : BY_CUDNN;
}

} // namespace

Status cuda_prepare_convolution(const Backend *backend, const Convolution *convolution,
                                size_t *scratch_bytes) {
    const Method method = method_for(backend, *convolution);
    if (method == BY_TILES) *scratch_bytes = max_size(*scratch_bytes, tiled_scratch(*convolution));
    if (method != BY_CUDNN) return STATUS_OK;
    cuda_enter(const_cast<Backend *>(backend));
    return cudnn_prepare(*convolution, starts_from_bias(*convolution), scratch_bytes);
}

void cuda_convolution(Lane *lane, const Convolution *convolution) {
    const Method method = method_for(lane->backend, *convolution);
    const bool is_aligned =
        is_pack_aligned(convolution->x) && is_pack_aligned(convolution->weight) &&
        is_pack_aligned(convolution->y) && is_pack_aligned(convolution->residual);
    if (method == BY_DEPTHWISE_KERNEL) {
        const size_t size = channels_at_once(*convolution);
        cuda_launch(lane, CHANNELS_KERNEL(convolve_depthwise, convolution->datatype, size),
                    grid_over(convolution_y_count(convolution) / size), *convolution);
    } else if (method == BY_TILES && is_aligned) {
        convolve_by_tiles(lane, *convolution);
    } else if (method != BY_CUDNN || !is_aligned || !convolve_by_cudnn(lane, *convolution)) {
        convolve_by_terms(lane, *convolution);
    }
}

#include "kernels/cuda/images.cuh"

namespace {

// Calls visit(the pixel's place in its image, its channels) for each tap of an output's window.
template <typename Values, typename Visit>
DEVICE void visit_window(const Pooling &pooling, size_t index, Visit visit) {
    const Slide *slides = pooling.slides;
    const Pixel pixel =
        pixel_at(index / pooling.channels, slides[DOWN].output, slides[ACROSS].output);
    const size_t first =
        pixel.image * input_area(slides) * pooling.channels + index % pooling.channels;
    const Interval rows = slide_taps(&slides[DOWN], pixel.row);
    const Interval columns = slide_taps(&slides[ACROSS], pixel.column);
    for (size_t down = rows.first; down < rows.end; down++) {
        for (size_t across = columns.first; across < columns.end; across++) {
            const size_t place =
                input_pixel(slides, 0, slide_source(&slides[DOWN], pixel.row, down),
                            slide_source(&slides[ACROSS], pixel.column, across));
            visit(place, Values::of(pooling.x, first + place * pooling.channels));
        }
    }
}

DEVICE size_t output_count(const Pooling &pooling) {
    return pooling.images * output_area(pooling.slides) * pooling.channels;
}

DEVICE size_t divisor_of(const Pooling &pooling, size_t row, size_t column) {
    return pooling_span(&pooling, DOWN, row) * pooling_span(&pooling, ACROSS, column);
}

template <Datatype TYPE, bool PACKED>
__global__ void take_largest(const __grid_constant__ Pooling pooling) {
    await_earlier_kernels();
    using Values = Channels<TYPE, PACKED>;
    FOR_GRID(item, output_count(pooling) / Values::SIZE) {
        Values largest = Values::all(-INFINITY);
        visit_window<Values>(pooling, item * Values::SIZE, [&](size_t, const Values &x) {
#pragma unroll
            for (int i = 0; i < Values::SIZE; i++)
                if (x.at[i] > largest.at[i] || isnan(x.at[i])) largest.at[i] = x.at[i];
        });
        largest.store(pooling.y, item * Values::SIZE);
    }
}

// As in PyTorch, it is the first of equals, and the last NaN.
template <Datatype TYPE, bool PACKED>
__global__ void choose(const __grid_constant__ Pooling pooling) {
    await_earlier_kernels();
    using Values = Channels<TYPE, PACKED>;
    FOR_GRID(item, output_count(pooling) / Values::SIZE) {
        Values largest = Values::all(-INFINITY);
        Choice choices[Values::SIZE];
#pragma unroll
        for (Choice &choice : choices) choice = NO_CHOICE;
        visit_window<Values>(pooling, item * Values::SIZE, [&](size_t place, const Values &x) {
#pragma unroll
            for (int i = 0; i < Values::SIZE; i++) {
                if (!(x.at[i] > largest.at[i] || isnan(x.at[i]) || choices[i] == NO_CHOICE))
                    continue;
                largest.at[i] = x.at[i];
                choices[i] = static_cast<Choice>(place);
            }
        });
#pragma unroll
        for (int i = 0; i < Values::SIZE; i++)
            static_cast<Choice *>(pooling.scratch)[item * Values::SIZE + i] = choices[i];
    }
}

// A window may have more terms than FP32 can add one by one.
template <typename Values>
struct Totals {
    static constexpr unsigned RUN = 256;

    Values run = Values::all(0);
    Values earlier = Values::all(0);
    unsigned count = 0;

    DEVICE_MEMBER void add(const Values &terms) {
        run.add(terms);
        if (++count % RUN != 0) return;
        earlier.add(run);
        run = Values::all(0);
    }

    DEVICE_MEMBER Values sum() const {
        Values whole = earlier;
        whole.add(run);
        return whole;
    }
};

template <Datatype TYPE, bool PACKED>
__global__ void take_mean(const __grid_constant__ Pooling pooling) {
    await_earlier_kernels();
    using Values = Channels<TYPE, PACKED>;
    FOR_GRID(item, output_count(pooling) / Values::SIZE) {
        const size_t index = item * Values::SIZE;
        Totals<Values> totals;
        visit_window<Values>(pooling, index, [&](size_t, const Values &x) { totals.add(x); });
        const Pixel pixel = pixel_at(index / pooling.channels, pooling.slides[DOWN].output,
                                     pooling.slides[ACROSS].output);
        const auto divisor =
            static_cast<typename Values::Real>(divisor_of(pooling, pixel.row, pixel.column));
        Values mean = totals.sum();
#pragma unroll
        for (auto &each : mean.at) each /= divisor;
        mean.store(pooling.y, index);
    }
}

// What the output at `index` passes back to a pixel of its window.
template <typename Values>
DEVICE Values share_of(const Pooling &pooling, size_t index, size_t row, size_t column,
                       Choice place) {
    Values share = Values::of(pooling.y, index);
    if (pooling.averages) {
        const auto divisor = static_cast<typename Values::Real>(divisor_of(pooling, row, column));
#pragma unroll
        for (auto &each : share.at) each /= divisor;
        return share;
    }
#pragma unroll
    for (int i = 0; i < Values::SIZE; i++)
        if (static_cast<const Choice *>(pooling.scratch)[index + i] != place) share.at[i] = 0;
    return share;
}

template <Datatype TYPE, bool PACKED>
__global__ void gather_gradient(const __grid_constant__ Pooling pooling) {
    await_earlier_kernels();
    using Values = Channels<TYPE, PACKED>;
    const Slide *slides = pooling.slides;
    const size_t channels = pooling.channels;
    FOR_GRID(item, pooling.images * input_area(slides) * channels / Values::SIZE) {
        const size_t index = item * Values::SIZE;
        const Pixel pixel = pixel_at(index / channels, slides[DOWN].input, slides[ACROSS].input);
        const Interval rows = pooling_readers(&slides[DOWN], pixel.row);
        const Interval columns = pooling_readers(&slides[ACROSS], pixel.column);
        const auto place = static_cast<Choice>(input_pixel(slides, 0, pixel.row, pixel.column));
        Totals<Values> totals;
        for (size_t row = rows.first; row < rows.end; row++)
            for (size_t column = columns.first; column < columns.end; column++)
                totals.add(share_of<Values>(
                    pooling,
                    output_pixel(slides, pixel.image, row, column) * channels + index % channels,
                    row, column, place));
        totals.sum().store(pooling.grad_x, index);
    }
}

} // namespace

void cuda_pooling(Lane *lane, const Pooling *pooling) {
    const Datatype datatype = pooling->datatype;
    const size_t size =
        channels_at_once(datatype, pooling->channels, {pooling->x, pooling->y, pooling->grad_x});
    const size_t planes = pooling->images * pooling->channels / size;
    const Grid outputs = grid_over(planes * output_area(pooling->slides));
    if (!pooling->backward) {
        cuda_launch(lane,
                    pooling->averages ? CHANNELS_KERNEL(take_mean, datatype, size)
                                      : CHANNELS_KERNEL(take_largest, datatype, size),
                    outputs, *pooling);
        return;
    }
    if (!pooling->averages)
        cuda_launch(lane, CHANNELS_KERNEL(choose, datatype, size), outputs, *pooling);
    cuda_launch(lane, CHANNELS_KERNEL(gather_gradient, datatype, size),
                grid_over(planes * input_area(pooling->slides)), *pooling);
}

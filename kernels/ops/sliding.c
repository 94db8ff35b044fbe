#include "kernels/ops/sliding.h"

Status check_is_images(const Call *call) {
    const Shape *shape = &call->inputs[0].shape;
    if (shape->rank == IMAGE_CHANNELS || shape->rank == IMAGE_CHANNELS + 1) return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH,
                "input \"x\" has shape %s, and must have [N,C,H,W] or [C,H,W]",
                shape_text(shape).text);
}

Status slide_infer(const Call *call, Slide *slide, bool rounds_up) {
    const size_t input = dim_resolve(call->symbols, slide->input);
    const size_t taps = dim_resolve(call->symbols, slide->taps);
    if (!dim_is_known(input) || !dim_is_known(taps)) {
        const bool keeps_length = dim_is_known(taps) && taps < PAIR_BASE && slide->stride == 1 &&
                                  (taps - 1) * slide->dilation == 2 * slide->padding;
        slide->output = keeps_length ? input : dim_new_symbol(call->symbols);
        return STATUS_OK;
    }
    const size_t room = input + 2 * slide->padding + (rounds_up ? slide->stride - 1 : 0);
    if (input == 0 || taps == 0 || taps - 1 > (room - 1) / slide->dilation)
        return fail(STATUS_SHAPE_MISMATCH,
                    "input \"x\" has shape %s: a window of %zu with a dilation of %zu does not fit "
                    "a length of %zu with a padding of %zu",
                    shape_text(&call->inputs[0].shape).text, taps, slide->dilation, input,
                    slide->padding);
    slide->output = (room - 1 - (taps - 1) * slide->dilation) / slide->stride + 1;
    if (rounds_up && (slide->output - 1) * slide->stride >= input + slide->padding) slide->output--;
    if (dim_is_known(slide->output)) return STATUS_OK;
    return fail(STATUS_BAD_SHAPE, "the shape is too large: it describes over 2^46 elements");
}

Status describe_images(Call *call, size_t channels, const Slide *slides) {
    Shape shape = call->inputs[0].shape;
    shape.dims[shape.rank - IMAGE_CHANNELS] = channels;
    for (int i = 0; i < SLIDE_COUNT; i++)
        shape.dims[shape.rank - IMAGE_HEIGHT + i] = slides[i].output;
    return describe_output(call, call->inputs[0].datatype, &shape);
}

static Slide pool_slide(const Call *call, int dimension) {
    const double *given = call->parameters;
    const double stride = given[isinf(given[POOL_STRIDE]) ? POOL_KERNEL_SIZE : POOL_STRIDE];
    return (Slide){.input = image_dim(&call->inputs[0].shape, IMAGE_HEIGHT - dimension),
                   .taps = pair_at(given[POOL_KERNEL_SIZE], dimension),
                   .stride = pair_at(stride, dimension),
                   .padding = pair_at(given[POOL_PADDING], dimension),
                   .dilation = call->op->variant == POOL_MEAN
                                   ? 1
                                   : pair_at(given[LARGEST_DILATION], dimension)};
}

Status pool_infer(Call *call) {
    TRY(check_is_images(call));
    const bool rounds_up =
        call->parameters[call->op->variant == POOL_MEAN ? MEAN_CEIL_MODE : LARGEST_CEIL_MODE] != 0;
    Slide slides[] = {pool_slide(call, DOWN), pool_slide(call, ACROSS)};
    for (Slide *slide = slides; slide < slides + SLIDE_COUNT; slide++) {
        if (slide->padding > slide->taps / 2)
            return fail(STATUS_BAD_PARAMETER,
                        "parameter \"padding\" is %zu, and must be at most half of "
                        "\"kernel_size\" (%zu)",
                        slide->padding, slide->taps);
        TRY(slide_infer(call, slide, rounds_up));
    }
    return describe_images(call, image_dim(&call->inputs[0].shape, IMAGE_CHANNELS), slides);
}

Pooling pooling_of(const Call *call) {
    const Tensor *x = call->inputs;
    const bool averages = call->op->variant == POOL_MEAN;
    Pooling pooling = {x->datatype,
                       image_count(&x->shape),
                       image_dim(&x->shape, IMAGE_CHANNELS),
                       {pool_slide(call, DOWN), pool_slide(call, ACROSS)},
                       averages,
                       averages && call->parameters[MEAN_COUNTS_PADDING] != 0,
                       call->backward};
    for (int i = 0; i < SLIDE_COUNT; i++)
        pooling.slides[i].output = image_dim(&call->outputs[0].shape, IMAGE_HEIGHT - i);
    return pooling;
}

Status pool_prepare(Call *call) {
    const Pooling pooling = pooling_of(call);
    return pooling_prepare(&pooling, &call->scratch_bytes);
}

// Each channel is an image of its own, so nothing need be permuted.
void pool_launch(Lane *lane, const Call *call) {
    Pooling pooling = pooling_of(call);
    pooling.images *= pooling.channels;
    pooling.channels = 1;
    pooling.x = call->inputs[0].data;
    pooling.y = (call->backward ? call->upstream : call->outputs)->data;
    pooling.grad_x = call->gradients[0].data;
    pooling.scratch = call->scratch;
    if (!call->backward || tensor_is_present(call->gradients))
        lane->backend->pooling(lane, &pooling);
}

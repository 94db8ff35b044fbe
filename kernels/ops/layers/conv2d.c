// A back end takes the channels last, so a call permutes its tensors in the scratch. A plan that is
// optimised does without that: see daemon/graph/channels_last.c.
#include "kernels/ops/sliding.h"

enum { X, WEIGHT, BIAS };
enum { STRIDE, PADDING, DILATION, GROUPS, TF32 };

static Slide slide_of(const Call *call, int dimension) {
    return (Slide){.input = image_dim(&call->inputs[X].shape, IMAGE_HEIGHT - dimension),
                   .taps = image_dim(&call->inputs[WEIGHT].shape, IMAGE_HEIGHT - dimension),
                   .stride = pair_at(call->parameters[STRIDE], dimension),
                   .padding = pair_at(call->parameters[PADDING], dimension),
                   .dilation = pair_at(call->parameters[DILATION], dimension)};
}

static Status check_channels(const Call *call) {
    const Shape *x = &call->inputs[X].shape;
    const Shape *weight = &call->inputs[WEIGHT].shape;
    const Tensor *bias = &call->inputs[BIAS];
    const size_t groups = (size_t)call->parameters[GROUPS];
    size_t inputs = 0;
    size_t outputs = 0;
    if (!dim_divide(call->symbols, image_dim(x, IMAGE_CHANNELS), groups, &inputs) ||
        !dim_divide(call->symbols, weight->dims[0], groups, &outputs) ||
        !dims_unify(call->symbols, inputs, weight->dims[1]))
        return fail(STATUS_SHAPE_MISMATCH,
                    "input \"weight\" has shape %s, and \"x\" has %s: x is [N,C,H,W] and weight "
                    "[O,C/groups,KH,KW], where \"groups\" (%zu) divides C and O",
                    shape_text(weight).text, shape_text(x).text, groups);
    if (tensor_is_present(bias) && !dims_unify(call->symbols, bias->shape.dims[0], weight->dims[0]))
        return fail(STATUS_SHAPE_MISMATCH,
                    "input \"bias\" has shape %s, and \"weight\" has %s: it must have one value "
                    "for each output channel",
                    shape_text(&bias->shape).text, shape_text(weight).text);
    return STATUS_OK;
}

static Status infer(Call *call) {
    TRY(check_is_images(call));
    TRY(check_channels(call));
    Slide slides[] = {slide_of(call, DOWN), slide_of(call, ACROSS)};
    for (int i = 0; i < SLIDE_COUNT; i++) TRY(slide_infer(call, &slides[i], false));
    return describe_images(call, call->inputs[WEIGHT].shape.dims[0], slides);
}

bool op_is_convolution(const Op *op) {
    return op->infer == infer;
}

Convolution convolution_of(const Call *call, ConvolutionGoal goal) {
    const Tensor *x = &call->inputs[X];
    Convolution convolution = {goal,
                               x->datatype,
                               image_count(&x->shape),
                               image_dim(&x->shape, IMAGE_CHANNELS),
                               call->inputs[WEIGHT].shape.dims[0],
                               (size_t)call->parameters[GROUPS],
                               {slide_of(call, DOWN), slide_of(call, ACROSS)},
                               call->parameters[TF32] != 0};
    for (int i = 0; i < SLIDE_COUNT; i++)
        convolution.slides[i].output = image_dim(&call->outputs[0].shape, IMAGE_HEIGHT - i);
    return convolution;
}

static bool is_wanted(const Call *call, ConvolutionGoal goal) {
    if (goal == CONVOLVE_FOR_Y) return !call->backward;
    return tensor_is_present(&call->gradients[goal == CONVOLVE_FOR_X ? X : WEIGHT]);
}

// The scratch has x, the weight and y, each as the back end takes it, and then the back end's own.
static size_t room_for(const Tensor *tensor) {
    return round_up(tensor_bytes(tensor), DEVICE_ALIGNMENT);
}

static Status prepare(Call *call) {
    for (int goal = CONVOLVE_FOR_Y; goal <= CONVOLVE_FOR_WEIGHT; goal++) {
        Convolution convolution = convolution_of(call, goal);
        convolution.has_bias = !call->backward && tensor_is_present(&call->inputs[BIAS]);
        if (is_wanted(call, goal))
            TRY(call->backend->prepare_convolution(call->backend, &convolution,
                                                   &call->scratch_bytes));
    }
    call->scratch_bytes +=
        room_for(&call->inputs[X]) + room_for(&call->inputs[WEIGHT]) + room_for(call->outputs);
    return STATUS_OK;
}

static Convolution in_scratch(const Call *call, ConvolutionGoal goal) {
    Convolution convolution = convolution_of(call, goal);
    convolution.x = call->scratch;
    convolution.weight = (char *)convolution.x + room_for(&call->inputs[X]);
    convolution.y = (char *)convolution.weight + room_for(&call->inputs[WEIGHT]);
    convolution.scratch = (char *)convolution.y + room_for(call->outputs);
    return convolution;
}

// [outer, rows, columns] to [outer, columns, rows].
static void transpose(Lane *lane, void *to, void *from, Datatype datatype, Axis axis) {
    const Tensor tensor = {from, datatype, {3, {axis.outer, axis.length, axis.inner}}};
    copy_permuted(lane, to, &tensor, (const int[]){0, 2, 1});
}

static Axis channels_of(const Tensor *images) {
    const int channels = images->shape.rank - IMAGE_CHANNELS;
    return axis_of(&images->shape, channels > 0 ? channels : 0);
}

static void put_channels_last(Lane *lane, void *to, const Tensor *from) {
    transpose(lane, to, from->data, from->datatype, channels_of(from));
}

static void put_channels_first(Lane *lane, const Tensor *to, void *from) {
    const Axis axis = channels_of(to);
    transpose(lane, to->data, from, to->datatype, (Axis){axis.outer, axis.inner, axis.length});
}

static void convolve_by_weight(Lane *lane, const Convolution *convolution, const Tensor *weight) {
    const WeightLayout layout = convolution_weight_layout(convolution, lane->backend->is_host);
    copy_permuted(lane, convolution->weight, &(Tensor){weight->data, weight->datatype, layout.view},
                  layout.order);
    lane->backend->convolution(lane, convolution);
}

static void forward(Lane *lane, const Call *call) {
    if (tensor_count(call->outputs) == 0) return;
    Convolution convolution = in_scratch(call, CONVOLVE_FOR_Y);
    convolution.has_bias = tensor_is_present(&call->inputs[BIAS]);
    convolution.bias = call->inputs[BIAS].data;
    put_channels_last(lane, convolution.x, &call->inputs[X]);
    convolve_by_weight(lane, &convolution, &call->inputs[WEIGHT]);
    put_channels_first(lane, call->outputs, convolution.y);
}

static void find_weight_gradient(Lane *lane, const Call *call) {
    const Convolution convolution = in_scratch(call, CONVOLVE_FOR_WEIGHT);
    put_channels_last(lane, convolution.x, &call->inputs[X]);
    lane->backend->convolution(lane, &convolution);
    const WeightLayout layout =
        weight_layout_inverse(convolution_weight_layout(&convolution, lane->backend->is_host));
    copy_permuted(lane, call->gradients[WEIGHT].data,
                  &(Tensor){convolution.weight, convolution.datatype, layout.view}, layout.order);
}

static void backward(Lane *lane, const Call *call) {
    const Convolution for_x = in_scratch(call, CONVOLVE_FOR_X);
    put_channels_last(lane, for_x.y, call->upstream);
    if (is_wanted(call, CONVOLVE_FOR_X)) {
        convolve_by_weight(lane, &for_x, &call->inputs[WEIGHT]);
        put_channels_first(lane, &call->gradients[X], for_x.x);
    }
    if (is_wanted(call, CONVOLVE_FOR_WEIGHT)) find_weight_gradient(lane, call);
    if (!tensor_is_present(&call->gradients[BIAS])) return;
    const Axis axis = channels_of(call->upstream);
    lane->backend->sum_axis(lane, &(Tensor){for_x.y, for_x.datatype, call->upstream[0].shape},
                            (Axis){1, axis.outer * axis.inner, axis.length}, &call->gradients[BIAS],
                            1);
}

ROW(conv2d, .summary = "x [N,C,H,W], cross-correlated with weight [O,C/groups,KH,KW], plus bias",
    .inputs = {{"x", GRADIENT("grad_x")},
               {"weight", .rank = 4, GRADIENT("grad_weight")},
               {"bias", .rank = 1, .optional = true, GRADIENT("grad_bias")}},
    .outputs = {DATA_OUTPUT},
    .parameters = {PAIR_PARAMETER("stride", PAIR(1, 1), 1), PAIR_PARAMETER("padding", 0, 0),
                   PAIR_PARAMETER("dilation", PAIR(1, 1), 1),
                   INTEGER_PARAMETER("groups", 1, 1, INT32_MAX), FLAG_PARAMETER("tf32", false)},
    .infer = infer, .prepare = prepare, .forward = forward, .backward = backward);

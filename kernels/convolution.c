#include "kernels/convolution.h"

size_t convolution_block(const Convolution *convolution, bool is_host) {
    if (convolution_is_depthwise(convolution))
        return is_host || convolution->goal == CONVOLVE_FOR_Y ? convolution->outputs : 1;
    const size_t channels =
        (convolution->goal == CONVOLVE_FOR_X ? convolution->inputs : convolution->outputs) /
        convolution->groups;
    if (!is_host || channels == 0) return 1;
    return channels % PANEL_CHANNELS == 0 ? PANEL_CHANNELS : channels;
}

WeightLayout convolution_weight_layout(const Convolution *convolution, bool is_host) {
    const size_t block = convolution_block(convolution, is_host);
    const size_t groups = convolution->groups;
    const size_t inputs = convolution->inputs / groups;
    const size_t taps = window_area(convolution->slides);
    if (is_host && convolution->goal == CONVOLVE_FOR_X && !convolution_is_depthwise(convolution))
        return (WeightLayout){
            {5, {groups, convolution->outputs / groups, inputs / block, block, taps}},
            {0, 2, 4, 1, 3}};
    return (WeightLayout){{4, {convolution->outputs / block, block, inputs, taps}}, {0, 3, 2, 1}};
}

WeightLayout weight_layout_inverse(WeightLayout layout) {
    WeightLayout inverse = layout;
    for (int i = 0; i < layout.view.rank; i++) {
        inverse.view.dims[i] = layout.view.dims[layout.order[i]];
        inverse.order[layout.order[i]] = i;
    }
    return inverse;
}

Tensor convolution_result(const Convolution *convolution) {
    const Datatype datatype = convolution->datatype;
    if (convolution->goal == CONVOLVE_FOR_X)
        return (Tensor){convolution->x, datatype, shape_vector(convolution_x_count(convolution))};
    if (convolution->goal == CONVOLVE_FOR_Y)
        return (Tensor){convolution->y, datatype, shape_vector(convolution_y_count(convolution))};
    return (Tensor){convolution->weight, datatype,
                    shape_vector(convolution_weight_count(convolution))};
}

static size_t widened_bytes(size_t count) {
    return round_up(count * sizeof(float), DEVICE_ALIGNMENT);
}

// TF32 holds every value of either half type.
static Convolution in_fp32(Convolution convolution) {
    convolution.datatype = DATATYPE_FP32;
    convolution.tf32 = true;
    return convolution;
}

Status prepare_in_fp32(const Backend *backend, const Convolution *convolution,
                       size_t *scratch_bytes) {
    const Convolution wide = in_fp32(*convolution);
    size_t bytes = 0;
    TRY(backend->prepare_convolution(backend, &wide, &bytes));
    bytes += widened_bytes(convolution_x_count(&wide)) +
             widened_bytes(convolution_weight_count(&wide)) + widened_bytes(wide.outputs) +
             widened_bytes(convolution_y_count(&wide)) * (1 + wide.has_residual);
    *scratch_bytes = max_size(*scratch_bytes, bytes);
    return STATUS_OK;
}

static void convert(Lane *lane, Tensor from, Tensor to) {
    lane->backend->tasks(lane,
                         &(Tasks){TASKS_CONVERT, tensor_count(&from), .x = from, .result = to});
}

// Advances the scratch past the copy. The result only gets its room.
static void *widen(Lane *lane, Convolution *wide, const void *halves, size_t count, bool is_read) {
    char *floats = wide->scratch;
    if (is_read)
        convert(lane, (Tensor){(void *)halves, wide->datatype, shape_vector(count)},
                (Tensor){floats, DATATYPE_FP32});
    wide->scratch = floats + widened_bytes(count);
    return floats;
}

void convolve_in_fp32(Lane *lane, const Convolution *convolution) {
    Convolution wide = *convolution;
    const size_t y_count = convolution_y_count(&wide);
    wide.x = widen(lane, &wide, wide.x, convolution_x_count(&wide), wide.goal != CONVOLVE_FOR_X);
    wide.weight = widen(lane, &wide, wide.weight, convolution_weight_count(&wide),
                        wide.goal != CONVOLVE_FOR_WEIGHT);
    wide.y = widen(lane, &wide, wide.y, y_count, wide.goal != CONVOLVE_FOR_Y);
    if (wide.has_bias) wide.bias = widen(lane, &wide, wide.bias, wide.outputs, true);
    if (wide.has_residual) wide.residual = widen(lane, &wide, wide.residual, y_count, true);
    wide = in_fp32(wide);
    lane->backend->convolution(lane, &wide);
    convert(lane, convolution_result(&wide), convolution_result(convolution));
}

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

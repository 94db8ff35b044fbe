#include "kernels/ops/normalization.h"

enum { DIM };

Status normalization_infer(Call *call) {
    int dimension = 0;
    TRY(op_dimension(call, DIM, &dimension));
    return op_infer_like_input(call);
}

void normalization_launch(Lane *lane, const Call *call, bool logarithm) {
    const Softmax softmax = {.logarithm = logarithm,
                             .x = call->inputs[0],
                             .axis = activation_axis(call, DIM),
                             .upstream = call->backward ? call->upstream[0] : (Tensor){0},
                             .result = call->backward ? call->gradients[0] : call->outputs[0]};
    if (tensor_is_present(&softmax.result) && tensor_count(&softmax.result) > 0)
        lane->backend->softmax(lane, &softmax);
}

#include "kernels/math/infinity.h"
#include "kernels/ops/building.h"
#include "kernels/ops/classification.h"

enum { LABEL_SMOOTHING = CLASSIFICATION_PARAMETER_COUNT };

enum { LOG_PROBABILITY, WEIGHT, UPSTREAM, TARGET };

FORMULA void cross_entropy_target(const real *in, real *out, const real *p) {
    const real logarithm = unless_masked(in[TARGET], in[LOG_PROBABILITY]);
    out[0] = -weighted(p[TERM_SCALE] * in[WEIGHT], logarithm) * in[UPSTREAM];
}

KERNEL(cross_entropy_target, LOOP_MAP, 4, 1);

#ifdef OP_ROW

static Operand viewed_as(Tensor tensor, Shape view, const Shape *shape) {
    tensor.shape = view;
    return map_operand(&tensor, shape);
}

static bool wants_target_gradient(const Call *call) {
    const Tensor *gradient = &call->gradients[Y_TRUE];
    return tensor_is_present(gradient) && tensor_count(gradient) > 0;
}

// A half type's scores and their log_softmax are held in FP32, so that the result is rounded once.
static size_t widened_bytes(const Tensor *scores) {
    return round_up(shape_bytes(&scores->shape, DATATYPE_FP32), DEVICE_ALIGNMENT);
}

static Status prepare(Call *call) {
    const Tensor *scores = &call->inputs[Y_PRED];
    TRY(classification_prepare(call));
    if (wants_target_gradient(call) && datatype_is_half(scores->datatype))
        call->scratch_bytes = max_size(call->scratch_bytes, 2 * widened_bytes(scores));
    return STATUS_OK;
}

// They are left in the scratch, or where the target's gradient will be.
static Tensor launch_log_probabilities(Lane *lane, const Call *call, Axis axis) {
    const Tensor *scores = &call->inputs[Y_PRED];
    Softmax softmax = {
        .logarithm = true, .x = *scores, .axis = axis, .result = call->gradients[Y_TRUE]};
    if (datatype_is_half(scores->datatype)) {
        softmax.x = softmax.result = (Tensor){call->scratch, DATATYPE_FP32, scores->shape};
        softmax.result.data = (char *)call->scratch + widened_bytes(scores);
        convert_tensor(lane, &softmax.x, scores);
    }
    lane->backend->softmax(lane, &softmax);
    return softmax.result;
}

static void launch_target_gradient(Lane *lane, const Call *call, const ClassLoss *loss) {
    const Axis axis = loss->axis;
    const Shape rows = {3, {axis.outer, 1, axis.inner}};
    const Tensor log_probabilities = launch_log_probabilities(lane, call, axis);
    Map map = op_map(call, &cross_entropy_target_formula);
    map.shape = (Shape){3, {axis.outer, axis.length, axis.inner}};
    map.parameters[TERM_SCALE] = (1 - loss->smoothing) / loss_divisor(call, &rows);
    map.inputs[LOG_PROBABILITY] = viewed_as(log_probabilities, map.shape, &map.shape);
    map.inputs[WEIGHT] = viewed_as(loss->weights, (Shape){2, {axis.length, 1}}, &map.shape);
    map.inputs[UPSTREAM] = viewed_as(loss->upstream, loss->reduced ? (Shape){0} : rows, &map.shape);
    map.inputs[TARGET] = viewed_as(loss->targets, map.shape, &map.shape);
    map.outputs[0] = viewed_as(call->gradients[Y_TRUE], map.shape, &map.shape);
    map_launch(lane, &map);
}

static void launch(Lane *lane, const Call *call) {
    ClassLoss loss = classification_loss(call);
    loss.from_logits = true;
    loss.smoothing = call->parameters[LABEL_SMOOTHING];
    lane->backend->class_loss(lane, &loss);
    if (wants_target_gradient(call)) launch_target_gradient(lane, call, &loss);
}

const Op op_cross_entropy = {
    .name = "cross_entropy",
    .summary =
        "-weight * log_softmax(y_pred) at the class y_true, or averaged under its probabilities",
    .inputs = {CLASSIFICATION_INPUTS(PORT_TARGET, .derivative = DERIVATIVE_COMPUTED)},
    .outputs = {LOSS_OUTPUT},
    .parameters = {CLASSIFICATION_PARAMETERS, RANGE_PARAMETER("label_smoothing", 0, 0, 1)},
    .is_loss = true,
    .infer = classification_infer,
    .prepare = prepare,
    .forward = launch,
    .backward = launch,
};

#endif

#include "kernels/ops/classification.h"

enum { LABEL_SMOOTHING = CLASSIFICATION_PARAMETER_COUNT };

static void launch(Lane *lane, const Call *call) {
    ClassLoss loss = classification_loss(call);
    loss.from_logits = true;
    loss.smoothing = call->parameters[LABEL_SMOOTHING];
    lane->backend->class_loss(lane, &loss);
}

const Op op_cross_entropy = {
    .name = "cross_entropy",
    .summary =
        "-weight * log_softmax(y_pred) at the class y_true, or averaged under its probabilities",
    .inputs = {CLASSIFICATION_INPUTS(PORT_TARGET)},
    .outputs = {LOSS_OUTPUT},
    .parameters = {CLASSIFICATION_PARAMETERS, RANGE_PARAMETER("label_smoothing", 0, 0, 1)},
    .is_loss = true,
    .plan = classification_plan,
    .forward = launch,
    .backward = launch,
};

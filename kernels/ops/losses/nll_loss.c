#include "kernels/ops/classification.h"

static void launch(Lane *lane, const Call *call) {
    const ClassLoss loss = classification_loss(call);
    lane->backend->class_loss(lane, &loss);
}

const Op op_nll_loss = {
    .name = "nll_loss",
    .summary = "-weight * y_pred at the class y_true",
    .inputs = {CLASSIFICATION_INPUTS(PORT_INDEX)},
    .outputs = {LOSS_OUTPUT},
    .parameters = {CLASSIFICATION_PARAMETERS},
    .is_loss = true,
    .infer = classification_infer,
    .prepare = classification_prepare,
    .forward = launch,
    .backward = launch,
};

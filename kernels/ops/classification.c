#include "kernels/ops/classification.h"

// The scores are [C], or [N, C, ...].
static int class_dimension(const Shape *scores) {
    return scores->rank > 1 ? 1 : 0;
}

static Axis class_axis(const Shape *scores) {
    return axis_of(scores, class_dimension(scores));
}

static Shape shape_of_rows(const Shape *scores) {
    Shape rows = {0};
    for (int i = 0; i < scores->rank; i++)
        if (i != class_dimension(scores)) rows.dims[rows.rank++] = scores->dims[i];
    return rows;
}

static Status check_targets(const Call *call, const Shape *rows) {
    const Tensor *targets = &call->inputs[Y_TRUE];
    const Shape *scores = &call->inputs[Y_PRED].shape;
    if (datatype_is_integer(targets->datatype)) {
        if (shapes_unify(call->symbols, &targets->shape, rows)) return STATUS_OK;
        return fail(
            STATUS_SHAPE_MISMATCH,
            "input \"y_true\" has shape %s, and the class indices for a \"y_pred\" of %s have %s",
            shape_text(&targets->shape).text, shape_text(scores).text, shape_text(rows).text);
    }
    if (shape_equal(&targets->shape, rows))
        return fail(STATUS_BAD_DATATYPE,
                    "input \"y_true\" is %s, and class indices must be of an integer type",
                    datatype_name(targets->datatype));
    if (call->parameters[IGNORE_INDEX] >= 0)
        return fail(
            STATUS_BAD_PARAMETER,
            "parameter \"ignore_index\" needs class indices, and \"y_true\" holds probabilities");
    return op_check_same_shape(call, Y_TRUE, Y_PRED);
}

Status classification_infer(Call *call) {
    const Tensor *scores = &call->inputs[Y_PRED];
    const Tensor *weights = &call->inputs[CLASS_WEIGHT];
    const size_t classes = scores->shape.dims[class_dimension(&scores->shape)];
    const Tensor terms = {NULL, scores->datatype, shape_of_rows(&scores->shape)};
    const size_t rows = shape_product(call->symbols, &terms.shape);
    if (scores->shape.rank == 0 || (classes == 0 && !dims_unify(call->symbols, rows, 0)))
        return fail(
            STATUS_BAD_SHAPE,
            "input \"y_pred\" has shape %s, and must be [C] or [N,C,...] with at least one class",
            shape_text(&scores->shape).text);
    TRY(check_targets(call, &terms.shape));
    if (tensor_is_present(weights) && !dims_unify(call->symbols, weights->shape.dims[0], classes))
        return fail(STATUS_SHAPE_MISMATCH,
                    "input \"weight\" has shape %s, and \"y_pred\" has %s: it needs one element "
                    "for each class",
                    shape_text(&weights->shape).text, shape_text(&scores->shape).text);
    call->outputs[0] = loss_output(call, &terms);
    return STATUS_OK;
}

Status classification_prepare(Call *call) {
    call->scratch_bytes = class_loss_scratch(class_axis(&call->inputs[Y_PRED].shape));
    return STATUS_OK;
}

ClassLoss classification_loss(const Call *call) {
    return (ClassLoss){.scores = call->inputs[Y_PRED],
                       .axis = class_axis(&call->inputs[Y_PRED].shape),
                       .targets = call->inputs[Y_TRUE],
                       .weights = call->inputs[CLASS_WEIGHT],
                       .ignored_index = (int64_t)call->parameters[IGNORE_INDEX],
                       .reduced = call->parameters[REDUCTION] != REDUCTION_NONE,
                       .averaged = call->parameters[REDUCTION] == REDUCTION_MEAN,
                       .loss = call->outputs[0],
                       .gradient = call->gradients[Y_PRED],
                       .upstream = call->upstream[0],
                       .scratch = call->scratch};
}

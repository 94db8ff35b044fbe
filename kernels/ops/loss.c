#include "kernels/ops/loss.h"

const char *const loss_reductions[] = {"mean", "sum", "none", NULL};

Tensor loss_output(const Call *call, const Tensor *terms) {
    if (call->parameters[REDUCTION] == REDUCTION_NONE) return tensor_like(terms);
    return (Tensor){.datatype = datatype_computed(terms->datatype)};
}

double loss_divisor(const Call *call, const Shape *terms) {
    switch ((Reduction)call->parameters[REDUCTION]) {
    case REDUCTION_MEAN: return (double)shape_count(terms);
    case REDUCTION_BATCH_MEAN: return (double)axis_of(terms, 0).length;
    default: return 1;
    }
}

static Status check_broadcasts(const Call *call, int input) {
    const Shape *weight = &call->inputs[input].shape;
    const Shape *terms = &call->inputs[Y_PRED].shape;
    bool fits = weight->rank <= terms->rank;
    for (int i = 1; fits && i <= weight->rank; i++) {
        const size_t length = weight->dims[weight->rank - i];
        const size_t other = terms->dims[terms->rank - i];
        // An unknown length may turn out to be 1, or the other.
        const bool is_undecided = !dim_is_known(length) && other != 1;
        fits = length == 1 || is_undecided || dims_unify(call->symbols, length, other);
    }
    if (fits) return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH,
                "input \"%s\" has shape %s, which does not broadcast to the %s of \"y_pred\"",
                call->op->inputs[input].name, shape_text(weight).text, shape_text(terms).text);
}

Status loss_infer(Call *call) {
    const Port *ports = call->op->inputs;
    for (int i = 1; ports[i].name; i++)
        TRY(ports[i].optional ? check_broadcasts(call, i) : op_check_same_shape(call, i, Y_PRED));
    call->outputs[0] = loss_output(call, &call->inputs[Y_PRED]);
    return STATUS_OK;
}

static Map map_over_terms(const Call *call, const Formula *formula) {
    Map map = op_map(call, formula);
    const int input_count = call->op->forward_formula->input_count;
    for (int i = 0; i < input_count; i++) map.inputs[i] = map_operand(&call->inputs[i], &map.shape);
    if (call->backward) map.inputs[input_count] = map_operand(&call->upstream[0], &map.shape);
    map.sum_divisor = loss_divisor(call, &map.shape);
    map.parameters[TERM_SCALE] = 1 / map.sum_divisor;
    return map;
}

void loss_launch_formulas(Lane *lane, const Call *call, const Formula *formula,
                          const Formula *target_formula) {
    Map map = map_over_terms(call, formula);
    if (call->parameters[REDUCTION] == REDUCTION_NONE)
        map.outputs[0] = map_operand(&call->outputs[0], &map.shape);
    else
        map.sum = call->outputs[0];
    if (call->backward) map.outputs[1] = map_operand(&call->gradients[Y_PRED], &map.shape);
    map_launch(lane, &map);
    if (!tensor_is_present(&call->gradients[Y_TRUE])) return;
    map = map_over_terms(call, target_formula);
    map.outputs[0] = map_operand(&call->gradients[Y_TRUE], &map.shape);
    map_launch(lane, &map);
}

void loss_launch(Lane *lane, const Call *call) {
    const Op *op = call->op;
    loss_launch_formulas(lane, call, call->backward ? op->backward_formula : op->forward_formula,
                         op->target_formula);
}

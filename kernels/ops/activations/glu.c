#include "kernels/math/logistic.h"
#include "kernels/ops/activation.h"

enum { SIGNAL, GATE, UPSTREAM };
enum { DIM };

FORMULA void glu_forward(const real *in, real *out, const real *p) {
    out[0] = in[SIGNAL] * logistic(in[GATE]).rising;
}

FORMULA void glu_backward(const real *in, real *out, const real *p) {
    const Logistic gate = logistic(in[GATE]);
    out[SIGNAL] = gate.rising * in[UPSTREAM];
    out[GATE] = gate.falling * in[SIGNAL] * out[SIGNAL];
}

KERNEL(glu_forward, LOOP_MAP, 2, 1);
KERNEL(glu_backward, LOOP_MAP, 3, 2);

#ifdef OP_ROW

static Status infer(Call *call) {
    const Shape *shape = &call->inputs[0].shape;
    int dimension = 0;
    TRY(op_dimension(call, DIM, &dimension));
    call->outputs[0] = tensor_like(&call->inputs[0]);
    if (!dim_divide(call->symbols, axis_of(shape, dimension).length, 2,
                    &call->outputs[0].shape.dims[dimension]))
        return fail(STATUS_BAD_SHAPE, "input \"x\" has shape %s, and dimension %d must be even",
                    shape_text(shape).text, dimension);
    return STATUS_OK;
}

// One half of each row of `whole`, where `halves` is [rows, the elements in half a row].
static Operand half_of(const Tensor *whole, const Shape *halves, size_t half) {
    const size_t width = halves->dims[1];
    Operand operand = {.datatype = whole->datatype, .strides = {2 * width, 1}};
    if (whole->data)
        operand.data = (char *)whole->data + half * width * datatype_size(whole->datatype);
    return operand;
}

static void launch(Lane *lane, const Call *call) {
    if (tensor_count(&call->inputs[0]) == 0) return;
    const Axis axis = activation_axis(call, DIM);
    Map map = op_map(call, FORMULA_FOR(call, glu));
    map.shape = (Shape){2, {axis.outer, axis.length / 2 * axis.inner}};
    Tensor dense = call->backward ? call->upstream[0] : call->outputs[0];
    dense.shape = map.shape;
    for (size_t half = SIGNAL; half <= GATE; half++) {
        map.inputs[half] = half_of(&call->inputs[0], &map.shape, half);
        map.outputs[half] = half_of(&call->gradients[0], &map.shape, half);
    }
    *(call->backward ? &map.inputs[UPSTREAM] : &map.outputs[0]) = map_operand(&dense, &map.shape);
    map_launch(lane, &map);
}

#endif

ROW(glu, .summary = "a * sigmoid(b), where a and b are the halves of x along dim",
    .inputs = {ACTIVATION_INPUT}, .outputs = {ACTIVATION_OUTPUT}, .parameters = {DIM_PARAMETER},
    .infer = infer, .forward = launch, .backward = launch);

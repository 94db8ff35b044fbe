#include "kernels/ops/building.h"

enum { DIM, START, END, STEP };

// As in Python, a negative one counts from the end, and one beyond either end stops there.
static size_t position_of(const Call *call, int parameter, size_t length) {
    const double given = call->parameters[parameter];
    return (size_t)clamp(given < 0 ? given + (double)length : given, 0, (double)length);
}

static size_t sliced_length(const Call *call, size_t length) {
    const double *p = call->parameters;
    if (p[START] == 0 && isinf(p[END]) && p[STEP] == 1) return length;
    if (!dim_is_known(length)) return dim_new_symbol(call->symbols);
    const size_t start = position_of(call, START, length);
    return divide_up(max_size(position_of(call, END, length), start) - start, (size_t)p[STEP]);
}

static Status infer(Call *call) {
    Shape shape = call->inputs[0].shape;
    if (shape.rank == 0) return fail(STATUS_SHAPE_MISMATCH, "input \"x\" must not be a scalar");
    int dimension = 0;
    TRY(op_dimension(call, DIM, &dimension));
    shape.dims[dimension] = sliced_length(call, shape.dims[dimension]);
    return describe_output(call, call->inputs[0].datatype, &shape);
}

// `whole` is shaped as x.
static Operand part_of(const Call *call, const Tensor *whole) {
    const int dimension = op_checked_dimension(call, DIM);
    return sliced_operand(whole, dimension, position_of(call, START, whole->shape.dims[dimension]),
                          (size_t)call->parameters[STEP]);
}

static void forward(Lane *lane, const Call *call) {
    const Shape *shape = &call->outputs[0].shape;
    copy_strided(lane, shape, map_operand(call->outputs, shape), part_of(call, call->inputs));
}

static void backward(Lane *lane, const Call *call) {
    if (!tensor_is_present(call->gradients)) return;
    const Shape *shape = &call->upstream[0].shape;
    zero_tensor(lane, call->gradients);
    copy_strided(lane, shape, part_of(call, call->gradients), map_operand(call->upstream, shape));
}

ROW(slice, .summary = "x[start:end:step] along dim", .inputs = {DATA_INPUT},
    .outputs = {DATA_OUTPUT},
    .parameters = {DIMENSION_PARAMETER(0),
                   INTEGER_PARAMETER("start", 0, -LARGEST_INTEGER, LARGEST_INTEGER),
                   INTEGER_PARAMETER("end", INFINITY, -LARGEST_INTEGER, LARGEST_INTEGER),
                   INTEGER_PARAMETER("step", 1, 1, LARGEST_INTEGER)},
    .infer = infer, .forward = forward, .backward = backward);

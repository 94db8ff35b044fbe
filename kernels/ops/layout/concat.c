#include "kernels/ops/concatenation.h"

enum { DIM };

Status concatenation_extend(Call *call, size_t position, const Tensor *input) {
    if (!tensor_is_present(input)) return STATUS_OK;
    const Tensor *first = call->inputs;
    if (input->datatype != first->datatype)
        return fail(STATUS_BAD_DATATYPE,
                    "input \"x%zu\" is %s and \"x0\" is %s: they must have one type, so cast one",
                    position, datatype_name(input->datatype), datatype_name(first->datatype));
    const int dimension = op_checked_dimension(call, DIM);
    Shape shape = call->outputs[0].shape;
    Shape others = input->shape;
    others.dims[dimension] = shape.dims[dimension];
    if (!shapes_unify(call->symbols, &others, &shape))
        return fail(STATUS_SHAPE_MISMATCH,
                    "input \"x%zu\" has shape %s, and \"x0\" has %s: they may differ only in "
                    "dimension %d",
                    position, shape_text(&input->shape).text, shape_text(&first->shape).text,
                    dimension);
    // Where one input's length is free, another's may be known.
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = dim_resolve(call->symbols, shape.dims[i]);
    size_t *length = &shape.dims[dimension];
    const size_t added = input->shape.dims[dimension];
    if (!dim_is_known(*length) || !dim_is_known(added))
        *length = dim_new_symbol(call->symbols);
    else if (dim_is_known(*length + added))
        *length += added;
    else
        return fail(STATUS_BAD_SHAPE, "the shape is too large: it describes over 2^46 elements");
    return describe_output(call, first->datatype, &shape);
}

void concatenation_place(Lane *lane, const Call *call, const Tensor *input, size_t *offset) {
    if (!tensor_is_present(input)) return;
    const int dimension = op_checked_dimension(call, DIM);
    copy_strided(lane, &input->shape, sliced_operand(call->outputs, dimension, *offset, 1),
                 map_operand(input, &input->shape));
    *offset += input->shape.dims[dimension];
}

static Status infer(Call *call) {
    if (call->inputs[0].shape.rank == 0)
        return fail(STATUS_SHAPE_MISMATCH, "input \"x0\" must not be a scalar");
    int dimension = 0;
    TRY(op_dimension(call, DIM, &dimension));
    TRY(op_infer_like_input(call));
    for (size_t i = 1; i < MAX_INPUTS; i++) TRY(concatenation_extend(call, i, &call->inputs[i]));
    return STATUS_OK;
}

static void forward(Lane *lane, const Call *call) {
    size_t offset = 0;
    for (size_t i = 0; i < MAX_INPUTS; i++)
        concatenation_place(lane, call, &call->inputs[i], &offset);
}

// clang-format off
#define PIECE(number) {"x" #number, PORT_OPERAND, .optional = (number) > 0, GRADIENT("grad_x" #number)}
// clang-format on

ROW(concat, .summary = "x0, x1 and so on, end to end along dim; a program's step takes any number",
    .inputs = {PIECE(0), PIECE(1), PIECE(2), PIECE(3), PIECE(4)}, .outputs = {DATA_OUTPUT},
    .parameters = {DIMENSION_PARAMETER(0)}, .infer = infer, .forward = forward);

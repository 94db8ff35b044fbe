#include "kernels/ops/building.h"

enum { COUNT, DIM };

// Each line is a sort of its own, with several launches.
enum { MAX_LINES = 16384 };

static bool has_dim(const Call *call) {
    return isfinite(call->parameters[DIM]) && call->inputs[0].shape.rank > 0;
}

static Status infer(Call *call) {
    const Tensor *x = &call->inputs[0];
    int dimension = 0;
    if (isfinite(call->parameters[DIM])) TRY(op_dimension(call, DIM, &dimension));
    const Shape lines = has_dim(call) ? shape_without(&x->shape, dimension) : (Shape){0};
    const size_t line_count = shape_product(call->symbols, &lines);
    if (dim_is_known(line_count) && line_count > MAX_LINES)
        return fail(STATUS_BAD_SHAPE,
                    "input \"x\" has shape %s, which is %zu columns along dimension %d, and the "
                    "limit is %d",
                    shape_text(&x->shape).text, line_count, dimension, MAX_LINES);
    TRY(describe_output(call, datatype_is_float(x->datatype) ? x->datatype : DATATYPE_FP64,
                        &lines));
    return shape_append_dim(&call->outputs[0].shape, (size_t)call->parameters[COUNT]);
}

static Axis sorted_axis(const Call *call) {
    const Tensor *x = &call->inputs[0];
    return has_dim(call) ? axis_of(&x->shape, op_checked_dimension(call, DIM))
                         : (Axis){1, tensor_count(x), 1};
}

// Lines that are strided are first laid end to end, at the start of the scratch.
static size_t transposed_bytes(const Call *call) {
    return sorted_axis(call).inner > 1 ? round_up(tensor_bytes(call->inputs), DEVICE_ALIGNMENT) : 0;
}

static Status prepare(Call *call) {
    call->scratch_bytes =
        transposed_bytes(call) +
        call->backend->quantiles_scratch(sorted_axis(call).length, call->inputs[0].datatype);
    return STATUS_OK;
}

static Tensor row_of(const Tensor *tensor, size_t row, size_t length) {
    Tensor part = {tensor->data, tensor->datatype, shape_vector(length)};
    if (row > 0) part.data = (char *)part.data + row * tensor_bytes(&part);
    return part;
}

static void forward(Lane *lane, const Call *call) {
    if (tensor_count(call->outputs) == 0) return;
    const Axis axis = sorted_axis(call);
    Tensor x = {
        call->inputs[0].data, call->inputs[0].datatype, {3, {axis.outer, axis.length, axis.inner}}};
    char *scratch = call->scratch;
    if (transposed_bytes(call) > 0) {
        copy_permuted(lane, scratch, &x, (int[]){0, 2, 1});
        x.data = scratch;
        scratch += transposed_bytes(call);
    }
    const size_t count = (size_t)call->parameters[COUNT];
    for (size_t line = 0; line < axis.outer * axis.inner; line++)
        lane->backend->quantiles(lane, &(Quantiles){row_of(&x, line, axis.length),
                                                    row_of(call->outputs, line, count), scratch});
}

const Op op_quantile_boundaries = {
    .name = "quantile_boundaries",
    .summary = "Boundaries that cut the numbers in x, or each line along dim, into count + 1 "
               "equally full bins",
    .inputs = {{"x", .kind = PORT_NUMBER}},
    .outputs = {{"boundaries"}},
    .parameters = {INTEGER_PARAMETER("count", 128, 0, MAX_BOUNDARIES),
                   DIMENSION_PARAMETER(INFINITY)},
    .infer = infer,
    .prepare = prepare,
    .forward = forward,
};

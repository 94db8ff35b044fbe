#include "kernels/ops/building.h"

enum { X, WEIGHT, BIAS };
enum { TF32 };

// y, the gradient by x and the gradient by the weight. One whose result is absent is not wanted.
enum { PRODUCT_COUNT = 3 };

static Product product_of(const Call *call, const Tensor *result, const Tensor *left,
                          const Tensor *right, size_t depth) {
    return (Product){result->datatype,
                     result->shape.dims[0],
                     result->shape.dims[1],
                     depth,
                     left->data,
                     right->data,
                     .result = result->data,
                     .tf32 = call->parameters[TF32] != 0,
                     .scratch = call->scratch};
}

static void list_products(const Call *call, Product products[PRODUCT_COUNT]) {
    const Tensor *x = &call->inputs[X];
    const Tensor *weight = &call->inputs[WEIGHT];
    products[0] = product_of(call, call->backward ? &(Tensor){0} : call->outputs, x, weight,
                             x->shape.dims[1]);
    products[0].right_transposed = true;
    products[0].bias = call->inputs[BIAS].data;
    products[1] =
        product_of(call, &call->gradients[X], call->upstream, weight, weight->shape.dims[0]);
    products[2] = product_of(call, &call->gradients[WEIGHT], call->upstream, x, x->shape.dims[0]);
    products[2].left_transposed = true;
    products[2].row_sums = call->gradients[BIAS].data;
}

static Status check_length(const Call *call, int input, int dimension, int other,
                           int other_dimension) {
    const Tensor *tensor = &call->inputs[input];
    const Shape *shape = &call->inputs[other].shape;
    if (!tensor_is_present(tensor) ||
        dims_unify(call->symbols, tensor->shape.dims[dimension], shape->dims[other_dimension]))
        return STATUS_OK;
    return fail(
        STATUS_SHAPE_MISMATCH,
        "input \"%s\" has shape %s, and \"%s\" has %s: x is [N,I], weight [O,I] and bias [O]",
        call->op->inputs[input].name, shape_text(&tensor->shape).text, call->op->inputs[other].name,
        shape_text(shape).text);
}

static Status infer(Call *call) {
    TRY(check_length(call, WEIGHT, 1, X, 1));
    TRY(check_length(call, BIAS, 0, WEIGHT, 0));
    call->outputs[0] =
        (Tensor){NULL, call->inputs[X].datatype, shape_vector(call->inputs[X].shape.dims[0])};
    return shape_append_dim(&call->outputs[0].shape, call->inputs[WEIGHT].shape.dims[0]);
}

static Status prepare(Call *call) {
    Product products[PRODUCT_COUNT];
    list_products(call, products);
    for (const Product *each = products; each < products + PRODUCT_COUNT; each++)
        if (each->datatype != DATATYPE_NONE)
            TRY(call->backend->prepare_product(call->backend, each, &call->scratch_bytes));
    return STATUS_OK;
}

static void launch(Lane *lane, const Call *call) {
    Product products[PRODUCT_COUNT];
    list_products(call, products);
    for (const Product *each = products; each < products + PRODUCT_COUNT; each++)
        if (each->datatype != DATATYPE_NONE) lane->backend->product(lane, each);
    if (tensor_is_present(&call->gradients[BIAS]) && !tensor_is_present(&call->gradients[WEIGHT]))
        lane->backend->sum_axis(lane, call->upstream, axis_of(&call->upstream[0].shape, 0),
                                &call->gradients[BIAS], 1);
}

ROW(linear, .summary = "x times the transposed weight, plus bias",
    .inputs = {{"x", .rank = 2, GRADIENT("grad_x")},
               {"weight", .rank = 2, GRADIENT("grad_weight")},
               {"bias", .rank = 1, .optional = true, GRADIENT("grad_bias")}},
    .outputs = {{"y", .rank = 2, .gradient = "grad_y"}},
    .parameters = {FLAG_PARAMETER("tf32", false)}, .infer = infer, .prepare = prepare,
    .forward = launch, .backward = launch);

#include "kernels/ops/building.h"

enum { X, WEIGHT, BIAS };
enum { TF32 };

// y, the gradient by x and the gradient by the weight. One whose result is absent is not wanted.
enum { PRODUCT_COUNT = 3 };

// A tensor is seen as a matrix, whose rows are all but its last dimension.
static size_t row_count(const Tensor *tensor) {
    const Shape rows = shape_leading(&tensor->shape, tensor->shape.rank - 1);
    return shape_count(&rows);
}

static size_t column_count(const Tensor *tensor) {
    return tensor_is_present(tensor) ? tensor->shape.dims[tensor->shape.rank - 1] : 0;
}

static Product product_of(const Call *call, const Tensor *result, const Tensor *left,
                          const Tensor *right, size_t depth) {
    return (Product){result->datatype,
                     row_count(result),
                     column_count(result),
                     depth,
                     left->data,
                     right->data,
                     .result = result->data,
                     .tf32 = call->parameters[TF32] != 0,
                     .scratch = call->scratch,
                     .batches = 1};
}

static void list_products(const Call *call, Product products[PRODUCT_COUNT]) {
    const Tensor *x = &call->inputs[X];
    const Tensor *weight = &call->inputs[WEIGHT];
    products[0] =
        product_of(call, call->backward ? &(Tensor){0} : call->outputs, x, weight, column_count(x));
    products[0].right_transposed = true;
    products[0].bias = call->inputs[BIAS].data;
    products[1] =
        product_of(call, &call->gradients[X], call->upstream, weight, weight->shape.dims[0]);
    products[2] = product_of(call, &call->gradients[WEIGHT], call->upstream, x, row_count(x));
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
        "input \"%s\" has shape %s, and \"%s\" has %s: x is [...,I], weight [O,I] and bias [O]",
        call->op->inputs[input].name, shape_text(&tensor->shape).text, call->op->inputs[other].name,
        shape_text(shape).text);
}

static Status infer(Call *call) {
    const Tensor *x = &call->inputs[X];
    if (x->shape.rank == 0) return fail(STATUS_SHAPE_MISMATCH, "input \"x\" must not be a scalar");
    TRY(check_length(call, WEIGHT, 1, X, x->shape.rank - 1));
    TRY(check_length(call, BIAS, 0, WEIGHT, 0));
    Shape shape = x->shape;
    shape.dims[shape.rank - 1] = call->inputs[WEIGHT].shape.dims[0];
    return describe_output(call, x->datatype, &shape);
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
        lane->backend->sum_axis(lane, call->upstream,
                                (Axis){1, row_count(call->upstream), column_count(call->upstream)},
                                &call->gradients[BIAS], 1);
}

ROW(linear, .summary = "x times the transposed weight, plus bias",
    .inputs = {{"x", GRADIENT("grad_x")},
               {"weight", .rank = 2, GRADIENT("grad_weight")},
               {"bias", .rank = 1, .optional = true, GRADIENT("grad_bias")}},
    .outputs = {DATA_OUTPUT}, .parameters = {FLAG_PARAMETER("tf32", false)}, .infer = infer,
    .prepare = prepare, .forward = launch, .backward = launch);

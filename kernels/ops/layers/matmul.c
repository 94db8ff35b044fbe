#include "kernels/ops/building.h"

enum { A, B };
enum { TRANSPOSE_A, TRANSPOSE_B, TF32 };

// Some of cuBLAS's kernels take no more than 65,535.
enum { BATCHES_AT_ONCE = 1 << 15 };

// An input, as a stack of matrices. A vector is one row on the left, and one column on the right.
typedef struct {
    Shape batch;
    size_t outer; // the length that the result keeps
    size_t depth;
    bool is_transposed;
} Factor;

static Factor factor_of(const Call *call, int input) {
    const Shape *shape = &call->inputs[input].shape;
    const size_t *last = &shape->dims[shape->rank - 1];
    if (shape->rank == 1) return (Factor){{0}, 1, *last};
    const bool is_transposed = call->parameters[input == A ? TRANSPOSE_A : TRANSPOSE_B] != 0;
    const bool has_depth_last = (input == A) != is_transposed;
    return (Factor){shape_leading(shape, shape->rank - 2), has_depth_last ? last[-1] : *last,
                    has_depth_last ? *last : last[-1], is_transposed};
}

static Status fail_shapes(const Call *call, const char *why) {
    return fail(STATUS_SHAPE_MISMATCH, "input \"b\" has shape %s, and \"a\" has %s: %s",
                shape_text(&call->inputs[B].shape).text, shape_text(&call->inputs[A].shape).text,
                why);
}

static Status infer(Call *call) {
    const Tensor *in = call->inputs;
    if (in[A].shape.rank == 0 || in[B].shape.rank == 0)
        return fail_shapes(call, "neither may be a scalar");
    const Factor a = factor_of(call, A);
    const Factor b = factor_of(call, B);
    if (!dims_unify(call->symbols, a.depth, b.depth))
        return fail_shapes(call, "a needs as many columns as b has rows");
    Shape shape = a.batch;
    if (!shape_broadcast(call->symbols, &shape, &b.batch))
        return fail_shapes(call, "their leading dimensions do not broadcast");
    if (in[A].shape.rank > 1) shape.dims[shape.rank++] = a.outer;
    if (in[B].shape.rank > 1) shape.dims[shape.rank++] = b.outer;
    return describe_output(call, in[A].datatype, &shape);
}

static Shape batch_of(const Call *call) {
    const Shape *shape = &call->outputs[0].shape;
    return shape_leading(shape, shape->rank - (call->inputs[A].shape.rank > 1) -
                                    (call->inputs[B].shape.rank > 1));
}

// An input with neither one matrix nor one for each product is first repeated in the scratch.
static size_t repeated_bytes(const Call *call, int input) {
    const Factor factor = factor_of(call, input);
    const Shape batch = batch_of(call);
    const size_t own = shape_count(&factor.batch);
    if (own == 1 || own == shape_count(&batch)) return 0;
    const size_t size = datatype_size(call->inputs[input].datatype);
    // A size that no memory holds is refused later.
    const double bytes =
        (double)(shape_count(&batch) * factor.outer) * (double)(factor.depth * size);
    return round_up((size_t)fmin(bytes, 0x1p60), DEVICE_ALIGNMENT);
}

static Product product_of(const Call *call) {
    const Factor a = factor_of(call, A);
    const Factor b = factor_of(call, B);
    const Shape batch = batch_of(call);
    Product product = {call->outputs[0].datatype,
                       a.outer,
                       b.outer,
                       a.depth,
                       .result = call->outputs[0].data,
                       .left_transposed = a.is_transposed,
                       .right_transposed = b.is_transposed,
                       .tf32 = call->parameters[TF32] != 0,
                       .batches = shape_count(&batch),
                       .left_is_shared = shape_count(&a.batch) == 1,
                       .right_is_shared = shape_count(&b.batch) == 1};
    if (product.right_is_shared && !product.left_transposed) {
        product.rows *= product.batches;
        product.batches = 1;
    }
    return product;
}

static Status prepare(Call *call) {
    if (tensor_count(call->outputs) == 0) return STATUS_OK;
    Product product = product_of(call);
    // The last few may need other room than the rest.
    const size_t counts[] = {min_size(product.batches, BATCHES_AT_ONCE),
                             (product.batches - 1) % BATCHES_AT_ONCE + 1};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        product.batches = counts[i];
        TRY(call->backend->prepare_product(call->backend, &product, &call->scratch_bytes));
    }
    call->scratch_bytes += repeated_bytes(call, A) + repeated_bytes(call, B);
    return STATUS_OK;
}

// Moves `*scratch` past what it takes of it.
static const void *matrices_of(Lane *lane, const Call *call, int input, char **scratch) {
    const Tensor *given = &call->inputs[input];
    if (repeated_bytes(call, input) == 0) return given->data;
    Tensor repeated = {*scratch, given->datatype, batch_of(call)};
    const Factor factor = factor_of(call, input);
    for (int i = 0; i < 2; i++)
        repeated.shape.dims[repeated.shape.rank++] = given->shape.dims[factor.batch.rank + i];
    copy_strided(lane, &repeated.shape, map_operand(&repeated, &repeated.shape),
                 map_operand(given, &repeated.shape));
    *scratch += repeated_bytes(call, input);
    return repeated.data;
}

static void forward(Lane *lane, const Call *call) {
    if (tensor_count(call->outputs) == 0) return;
    Product product = product_of(call);
    char *scratch = call->scratch;
    product.left = matrices_of(lane, call, A, &scratch);
    product.right = matrices_of(lane, call, B, &scratch);
    product.scratch = scratch;
    for (size_t first = 0; first < product.batches; first += BATCHES_AT_ONCE) {
        const Product some = product_batches(&product, first, BATCHES_AT_ONCE);
        lane->backend->product(lane, &some);
    }
}

ROW(matmul, .summary = "The matrix product of a and b, whose leading dimensions broadcast",
    .inputs = {{"a", GRADIENT("grad_a")}, {"b", GRADIENT("grad_b")}}, .outputs = {DATA_OUTPUT},
    .parameters = {FLAG_PARAMETER("transpose_a", false), FLAG_PARAMETER("transpose_b", false),
                   FLAG_PARAMETER("tf32", false)},
    .infer = infer, .prepare = prepare, .forward = forward);

// PyTorch's scaled_dot_product_attention. A graph makes it of other ops.
#include "kernels/ops/building.h"

enum { QUERY, KEY, VALUE, MASK };

static size_t length_of(const Tensor *input) {
    return input->shape.dims[input->shape.rank - 2];
}

static size_t width_of(const Tensor *input) {
    return input->shape.dims[input->shape.rank - 1];
}

static Status fail_shapes(const Tensor *in) {
    return fail(STATUS_SHAPE_MISMATCH,
                "inputs \"query\", \"key\" and \"value\" have shapes %s, %s and %s, and must have "
                "[...,L,E], [...,S,E] and [...,S,V], whose leading dimensions broadcast",
                shape_text(&in[QUERY].shape).text, shape_text(&in[KEY].shape).text,
                shape_text(&in[VALUE].shape).text);
}

static Status check_mask(const Call *call, Shape scores) {
    const Tensor *mask = &call->inputs[MASK];
    if (!tensor_is_present(mask)) return STATUS_OK;
    if (datatype_is_integer(mask->datatype))
        return fail(STATUS_BAD_DATATYPE, "input \"attn_mask\" is %s, and must be BOOL or of floats",
                    datatype_name(mask->datatype));
    scores.dims[scores.rank++] = length_of(&call->inputs[QUERY]);
    scores.dims[scores.rank++] = length_of(&call->inputs[KEY]);
    if (shape_expands_to(call->symbols, &mask->shape, &scores)) return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH,
                "input \"attn_mask\" has shape %s, which does not broadcast to the scores' %s",
                shape_text(&mask->shape).text, shape_text(&scores).text);
}

static Status infer(Call *call) {
    const Tensor *in = call->inputs;
    Shape shape = {0};
    for (int i = QUERY; i <= VALUE; i++) {
        const Shape batch = shape_leading(&in[i].shape, in[i].shape.rank - 2);
        if (in[i].shape.rank < 2 || !shape_broadcast(call->symbols, &shape, &batch))
            return fail_shapes(in);
    }
    if (!dims_unify(call->symbols, width_of(&in[QUERY]), width_of(&in[KEY])) ||
        !dims_unify(call->symbols, length_of(&in[KEY]), length_of(&in[VALUE])))
        return fail_shapes(in);
    TRY(check_mask(call, shape));
    shape.dims[shape.rank++] = length_of(&in[QUERY]);
    shape.dims[shape.rank++] = width_of(&in[VALUE]);
    return describe_output(call, in[QUERY].datatype, &shape);
}

ROW(attention, .summary = "softmax(scale * query @ key' + attn_mask) @ value",
    .inputs = {{"query", GRADIENT("grad_query")},
               {"key", GRADIENT("grad_key")},
               {"value", GRADIENT("grad_value")},
               {"attn_mask", PORT_ANY, .optional = true, GRADIENT("grad_attn_mask")}},
    .outputs = {DATA_OUTPUT},
    .parameters = {FLAG_PARAMETER("is_causal", false), REAL_PARAMETER("scale", INFINITY)},
    .infer = infer);

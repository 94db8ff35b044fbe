#include "kernels/op.h"

enum { COUNT };

static Status infer(Call *call) {
    const Tensor *x = &call->inputs[0];
    call->outputs[0] = (Tensor){NULL, datatype_is_float(x->datatype) ? x->datatype : DATATYPE_FP64,
                                shape_vector((size_t)call->parameters[COUNT])};
    return STATUS_OK;
}

static Status prepare(Call *call) {
    const Tensor *x = &call->inputs[0];
    call->scratch_bytes = call->backend->quantiles_scratch(tensor_count(x), x->datatype);
    return STATUS_OK;
}

static void forward(Lane *lane, const Call *call) {
    const Quantiles quantiles = {call->inputs[0], call->outputs[0], call->scratch};
    if (tensor_count(&quantiles.result) > 0) lane->backend->quantiles(lane, &quantiles);
}

const Op op_quantile_boundaries = {
    .name = "quantile_boundaries",
    .summary = "Boundaries that cut the numbers in x into count + 1 equally full bins",
    .inputs = {{"x", .kind = PORT_NUMBER}},
    .outputs = {{"boundaries", .rank = 1}},
    .parameters = {INTEGER_PARAMETER("count", 128, 0, MAX_BOUNDARIES)},
    .infer = infer,
    .prepare = prepare,
    .forward = forward,
};

#include "kernels/ops/binning.h"

enum { INDEX_TYPE = BINNING_PARAMETER_COUNT };

static const char *const index_type_names[] = {"INT64", "INT32", "INT16", "UINT8", NULL};

static const struct {
    Datatype datatype;
    size_t largest;
} index_types[] = {{DATATYPE_INT64, INT64_MAX},
                   {DATATYPE_INT32, INT32_MAX},
                   {DATATYPE_INT16, INT16_MAX},
                   {DATATYPE_UINT8, UINT8_MAX}};

static Status infer(Call *call) {
    const size_t choice = (size_t)call->parameters[INDEX_TYPE];
    const size_t count = binning_boundary_count(call);
    if (dim_is_known(count) && count > index_types[choice].largest)
        return fail(STATUS_BAD_PARAMETER,
                    "parameter \"index_type\" is %s, which cannot count %zu boundaries",
                    index_type_names[choice], count);
    call->outputs[0] = (Tensor){NULL, index_types[choice].datatype, call->inputs[X].shape};
    return binning_infer(call);
}

static void forward(Lane *lane, const Call *call) {
    binning_launch(lane, call, false);
}

const Op op_digitize = {
    .name = "digitize",
    .summary = "How many boundaries lie below each x (with side = right: below or at it)",
    .inputs = {BINNING_INPUTS},
    .outputs = {{"y", .kind = PORT_INDEX}},
    .parameters = {BINNING_PARAMETERS, CHOICE_PARAMETER("index_type", 0, index_type_names)},
    .infer = infer,
    .prepare = binning_prepare,
    .forward = forward,
};

#include "kernels/ops/building.h"

static Status infer(Call *call) {
    call->outputs[0] = (Tensor){NULL, (Datatype)call->parameters[0], call->inputs[0].shape};
    return STATUS_OK;
}

ROW(cast, .summary = "x in another datatype", .inputs = {DATA_INPUT}, .outputs = {DATA_OUTPUT},
    .parameters = {{"datatype", PARAMETER_DATATYPE, NAN}}, .is_view = true, .infer = infer,
    .forward = launch_copy, .backward = launch_copy);

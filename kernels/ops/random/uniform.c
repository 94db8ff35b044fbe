#include "kernels/ops/drawing.h"

enum { SHAPE, LOW, HIGH, DATATYPE };

static Status infer(Call *call) {
    const double *p = call->parameters;
    if (p[LOW] > p[HIGH] || isinf(p[HIGH] - p[LOW]))
        return fail(STATUS_BAD_PARAMETER, "no range leads from \"low\" (%g) up to \"high\" (%g)",
                    p[LOW], p[HIGH]);
    const Datatype datatype = drawn_datatype(call, DATATYPE, DATATYPE_FP32);
    TRY(check_is_float(datatype));
    return describe_drawn(call, datatype);
}

static void forward(Lane *lane, const Call *call) {
    const Draws draws =
        draws_for(call, DRAWS_UNIFORM, call->parameters[LOW], call->parameters[HIGH]);
    lane->backend->draws(lane, &draws);
}

ROW(uniform, .summary = "Random numbers from low up to high, which is left out",
    .inputs = {GENERATOR_INPUT}, .outputs = {{"y"}},
    .parameters = {DRAWN_SHAPE, REAL_PARAMETER("low", 0), REAL_PARAMETER("high", 1),
                   DRAWN_DATATYPE},
    .infer = infer, .forward = forward);

#include "kernels/ops/drawing.h"

enum { SHAPE, LOW, HIGH, DATATYPE };

static Status infer(Call *call) {
    const double *p = call->parameters;
    const Datatype datatype = drawn_datatype(call, DATATYPE, DATATYPE_INT64);
    if (p[LOW] >= p[HIGH])
        return fail(STATUS_BAD_PARAMETER, "parameter \"low\" (%.0f) must be below \"high\" (%.0f)",
                    p[LOW], p[HIGH]);
    if (!datatype_is_integer(datatype) || p[LOW] < lowest_integer(datatype) ||
        p[HIGH] - 1 > highest_integer(datatype))
        return fail(
            STATUS_BAD_PARAMETER,
            "parameter \"datatype\" is %s, and must be an integer type that holds %.0f to %.0f",
            datatype_name(datatype), p[LOW], p[HIGH] - 1);
    return describe_drawn(call, datatype);
}

static void forward(Lane *lane, const Call *call) {
    const Draws draws =
        draws_for(call, DRAWS_INTEGER, call->parameters[LOW], call->parameters[HIGH]);
    lane->backend->draws(lane, &draws);
}

ROW(randint, .summary = "Random integers from low up to high, which is left out",
    .inputs = {GENERATOR_INPUT}, .outputs = {{"y", PORT_INDEX}},
    .parameters = {DRAWN_SHAPE, INTEGER_PARAMETER("low", 0, -LARGEST_INTEGER, LARGEST_INTEGER),
                   INTEGER_PARAMETER("high", NAN, -LARGEST_INTEGER, LARGEST_INTEGER),
                   DRAWN_DATATYPE},
    .infer = infer, .forward = forward);

#include "kernels/ops/building.h"

enum { START, END, STEP, DATATYPE };

static bool is_whole(double number) {
    return number == floor(number) && fabs(number) <= LARGEST_INTEGER;
}

static Datatype datatype_of(const double *p) {
    if (isfinite(p[DATATYPE])) return (Datatype)p[DATATYPE];
    return is_whole(p[START]) && is_whole(p[END]) && is_whole(p[STEP]) ? DATATYPE_INT64
                                                                       : DATATYPE_FP32;
}

static bool holds_range(Datatype datatype, const double *p, double count) {
    if (datatype_is_float(datatype)) return true;
    const double last = fma(fmax(count - 1, 0), p[STEP], p[START]);
    return datatype != DATATYPE_BOOL && is_whole(p[START]) && is_whole(p[STEP]) &&
           fmin(p[START], last) >= lowest_integer(datatype) &&
           fmax(p[START], last) <= highest_integer(datatype);
}

static Status infer(Call *call) {
    const double *p = call->parameters;
    const double steps = (p[END] - p[START]) / p[STEP];
    if (p[STEP] == 0 || steps < 0)
        return fail(STATUS_BAD_PARAMETER, "a \"step\" of %g does not lead from %g to %g", p[STEP],
                    p[START], p[END]);
    call->outputs[0] = (Tensor){.datatype = datatype_of(p)};
    TRY(shape_append(&call->outputs[0].shape, (int64_t)fmin(ceil(steps), LARGEST_INTEGER)));
    if (holds_range(datatype_of(p), p, ceil(steps))) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "%s does not hold the numbers from %g to %g in steps of %g",
                datatype_name(datatype_of(p)), p[START], p[END], p[STEP]);
}

static void forward(Lane *lane, const Call *call) {
    const Tensor *y = call->outputs;
    Elementwise work = {ELEMENT_RANGE, y->shape, map_operand(y, &y->shape)};
    work.inputs[0].constant = call->parameters[START];
    work.inputs[1].constant = call->parameters[STEP];
    elementwise_launch(lane, &work);
}

ROW(arange, .summary = "The numbers from start up to end, which is left out, step apart",
    .outputs = {{"y", PORT_INDEX}},
    .parameters = {REAL_PARAMETER("start", 0),
                   REAL_PARAMETER("end", NAN),
                   REAL_PARAMETER("step", 1),
                   {"datatype", PARAMETER_DATATYPE, INFINITY}},
    .infer = infer, .forward = forward);

// Each bound is an input, or else the parameter of its name.
#include "kernels/ops/arithmetic.h"

enum { X, MIN, MAX };

FORMULA void clamp_forward(const real *in, real *out, const real *p) {
    out[0] = smaller_of(larger_of(in[X], in[MIN]), in[MAX]);
}

KERNEL(clamp_forward, LOOP_MAP, 3, 1);

#ifdef OP_ROW
static double parameter_for(const Call *call, int bound) {
    return call->parameters[bound - MIN];
}

static bool has_bound(const Call *call, int bound) {
    return tensor_is_present(&call->inputs[bound]) || isfinite(parameter_for(call, bound));
}

static Status infer(Call *call) {
    for (int bound = MIN; bound <= MAX; bound++)
        if (tensor_is_present(&call->inputs[bound]) && isfinite(parameter_for(call, bound)))
            return fail(STATUS_BAD_PARAMETER, "\"%s\" is given as an input and as a parameter",
                        call->op->inputs[bound].name);
    if (!has_bound(call, MIN) && !has_bound(call, MAX))
        return fail(STATUS_BAD_PARAMETER, "it needs \"min\" or \"max\"");
    return arithmetic_infer(call);
}

static void clamp_integers(Lane *lane, const Call *call) {
    const Datatype datatype = call->inputs[X].datatype;
    Elementwise all = broadcast_work(call, ELEMENT_NONE);
    for (int bound = MIN; bound <= MAX; bound++) {
        if (!has_bound(call, bound)) continue;
        Elementwise work = {bound == MIN ? INTEGER_MAXIMUM : INTEGER_MINIMUM,
                            all.shape,
                            all.output,
                            {all.inputs[X], all.inputs[bound]}};
        work.inputs[1].constant =
            clamp(parameter_for(call, bound), lowest_integer(datatype), highest_integer(datatype));
        elementwise_launch(lane, &work);
        all.inputs[X] = all.output;
    }
}

static void forward(Lane *lane, const Call *call) {
    if (!datatype_is_float(call->inputs[X].datatype)) {
        clamp_integers(lane, call);
        return;
    }
    Map map = broadcast_map(call);
    for (int bound = MIN; bound <= MAX; bound++)
        map.inputs[bound].constant = parameter_for(call, bound);
    map_launch(lane, &map);
}
#endif

ROW(clamp, .summary = "x, but at least min, and then at most max",
    .inputs = {{"x", PORT_ARITHMETIC, GRADIENT("grad_x")},
               {"min", PORT_ARITHMETIC, .optional = true, GRADIENT("grad_min")},
               {"max", PORT_ARITHMETIC, .optional = true, GRADIENT("grad_max")}},
    .outputs = {DATA_OUTPUT},
    .parameters = {REAL_PARAMETER("min", -(double)INFINITY), REAL_PARAMETER("max", INFINITY)},
    .is_elementwise = true, .infer = infer, .forward = forward,
    .forward_formula = &clamp_forward_formula);

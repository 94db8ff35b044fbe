#include "kernels/math/update_formula.h"
#include "kernels/ops/formula.h"

enum { PARAMS, GRAD, M, V };
enum { LR, BETA1, BETA2, EPS, STEPS_TAKEN };

FORMULA void adam_step(const real *in, real *out, const real *p) {
    const Trained before = {in[PARAMS], in[M], in[V], 0};
    const Trained after = train(METHOD_ADAM, before, in[GRAD], p);
    out[0] = after.parameter;
    out[1] = after.average;
    out[2] = after.square_average;
}

KERNEL(adam_step, LOOP_MAP, 4, 3);

#ifdef OP_ROW

static Status infer(Call *call) {
    for (int i = GRAD; i <= V; i++) TRY(op_check_same_shape(call, i, PARAMS));
    for (int i = 0; i < 3; i++) call->outputs[i] = tensor_like(&call->inputs[PARAMS]);
    return STATUS_OK;
}

static void forward(Lane *lane, const Call *call) {
    const double *p = call->parameters;
    const UpdateSettings settings = {
        .lr = p[LR], .beta1 = p[BETA1], .beta2 = p[BETA2], .eps = p[EPS]};
    const UpdateRule rule = update_rule(&settings, (int64_t)p[STEPS_TAKEN]);
    Map map = op_map(call, &adam_step_formula);
    for (int i = 0; i < RULE_SIZE; i++) map.parameters[i] = rule.coefficients[i];
    for (int i = PARAMS; i <= V; i++) map.inputs[i] = map_operand(&call->inputs[i], &map.shape);
    for (int i = 0; i < 3; i++) map.outputs[i] = map_operand(&call->outputs[i], &map.shape);
    map_launch(lane, &map);
}

const Op op_adam_step = {
    .name = "adam_step",
    .summary = "One Adam step on the given parameters and moments, after t earlier steps",
    .inputs = {{.name = "params"}, {.name = "grad"}, {.name = "m"}, {.name = "v"}},
    .outputs = {{.name = "new_params"}, {.name = "new_m"}, {.name = "new_v"}},
    .parameters = {RANGE_PARAMETER("lr", 0.001, 0, DBL_MAX),
                   RANGE_PARAMETER("beta1", 0.9, 0, BELOW_ONE),
                   RANGE_PARAMETER("beta2", 0.999, 0, BELOW_ONE),
                   RANGE_PARAMETER("eps", 1e-8, 0, DBL_MAX),
                   INTEGER_PARAMETER("t", 0, 0, LARGEST_INTEGER)},
    .infer = infer,
    .forward = forward,
};

#endif

#include "kernels/op.h"

enum { REWARDS, VALUES, NEXT_VALUES, TERMINATED, TRUNCATED };
enum { ADVANTAGES, RETURNS };
enum { GAMMA, LAMBDA };

static Status infer(Call *call) {
    for (int i = VALUES; i <= TRUNCATED; i++) TRY(op_check_same_shape(call, i, REWARDS));
    call->outputs[ADVANTAGES] = call->outputs[RETURNS] = tensor_like(&call->inputs[REWARDS]);
    return STATUS_OK;
}

static void forward(Lane *lane, const Call *call) {
    const Advantages advantages = {.rewards = call->inputs[REWARDS],
                                   .values = call->inputs[VALUES],
                                   .next_values = call->inputs[NEXT_VALUES],
                                   .terminated = call->inputs[TERMINATED],
                                   .truncated = call->inputs[TRUNCATED],
                                   .gamma = call->parameters[GAMMA],
                                   .lambda = call->parameters[LAMBDA],
                                   .advantages = call->outputs[ADVANTAGES],
                                   .returns = call->outputs[RETURNS]};
    if (tensor_count(&advantages.rewards) > 0) lane->backend->advantages(lane, &advantages);
}

const Op op_gae = {
    .name = "gae",
    .summary = "Generalised advantage estimates and returns, over [steps, environments]",
    .inputs = {{"rewards", .rank = 2},
               {"values", .rank = 2},
               {"next_values", .rank = 2},
               {"terminated", PORT_FLAGS, .rank = 2, .derivative = DERIVATIVE_CONSTANT},
               {"truncated", PORT_FLAGS, .rank = 2, .optional = true,
                .derivative = DERIVATIVE_CONSTANT}},
    .outputs = {{.name = "advantages"}, {.name = "returns"}},
    .parameters = {RANGE_PARAMETER("gamma", 0.99, 0, 1), RANGE_PARAMETER("lambda", 0.95, 0, 1)},
    .infer = infer,
    .forward = forward,
};

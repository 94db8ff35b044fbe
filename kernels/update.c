#include "kernels/update.h"

#include <math.h>
#include <stdlib.h>

bool update_uses_state(const UpdateSettings *settings, Datatype datatype, StateKind state) {
    const bool adam = settings->algorithm != ALGORITHM_SGD;
    switch (state) {
    case STATE_AVERAGE: return adam || settings->momentum != 0;
    case STATE_SQUARE_AVERAGE: return adam;
    case STATE_MAX_SQUARE_AVERAGE: return adam && settings->amsgrad;
    default: return datatype_is_half(datatype);
    }
}

static void set_sgd(UpdateRule *rule, const UpdateSettings *settings, int64_t steps_taken) {
    rule->method = settings->nesterov ? METHOD_NESTEROV : METHOD_MOMENTUM;
    if (settings->momentum == 0) rule->method = METHOD_SGD;
    rule->coefficients[RULE_AVERAGE_KEPT] = settings->momentum;
    // The buffer starts as the first gradient, undamped.
    rule->coefficients[RULE_AVERAGE_ADDED] = steps_taken == 0 ? 1 : 1 - settings->dampening;
    rule->coefficients[RULE_STEP_SIZE] = settings->lr;
}

static void set_adam(UpdateRule *rule, const UpdateSettings *settings, int64_t steps_taken) {
    const double t = (double)steps_taken + 1;
    rule->method = settings->amsgrad ? METHOD_AMSGRAD : METHOD_ADAM;
    rule->coefficients[RULE_AVERAGE_KEPT] = settings->beta1;
    rule->coefficients[RULE_AVERAGE_ADDED] = 1 - settings->beta1;
    rule->coefficients[RULE_SQUARE_KEPT] = settings->beta2;
    rule->coefficients[RULE_SQUARE_ADDED] = 1 - settings->beta2;
    rule->coefficients[RULE_ROOT_CORRECTION] = 1 / sqrt(1 - pow(settings->beta2, t));
    rule->coefficients[RULE_EPS] = settings->eps;
    rule->coefficients[RULE_STEP_SIZE] = settings->lr / (1 - pow(settings->beta1, t));
}

UpdateRule update_rule(const UpdateSettings *settings, int64_t steps_taken) {
    UpdateRule rule = {0};
    rule.coefficients[RULE_GRADIENT_SIGN] = settings->maximize ? -1 : 1;
    if (settings->algorithm == ALGORITHM_ADAMW)
        rule.coefficients[RULE_DECOUPLED_DECAY] = settings->lr * settings->weight_decay;
    else
        rule.coefficients[RULE_COUPLED_DECAY] = settings->weight_decay;
    if (settings->algorithm == ALGORITHM_SGD)
        set_sgd(&rule, settings, steps_taken);
    else
        set_adam(&rule, settings, steps_taken);
    return rule;
}

Status update_init(Update *update, size_t capacity) {
    *update = (Update){.grad_scale = 1};
    update->tensors = malloc((capacity + 1) * sizeof *update->tensors);
    update->rules = malloc((capacity + 1) * sizeof *update->rules);
    return update->tensors && update->rules ? STATUS_OK : fail_out_of_host_memory();
}

void update_add(Update *update, UpdateTensor tensor, const UpdateSettings *settings,
                int64_t steps_taken) {
    if (settings != update->last_settings || steps_taken != update->last_steps_taken) {
        update->rules[update->rule_count++] = update_rule(settings, steps_taken);
        update->last_settings = settings;
        update->last_steps_taken = steps_taken;
    }
    tensor.rule = (uint32_t)(update->rule_count - 1);
    tensor.first_chunk = update->chunk_count;
    update->chunk_count += divide_up(tensor.count, UPDATE_CHUNK);
    update->has_precision[tensor.datatype == DATATYPE_FP64] = true;
    update->tensors[update->tensor_count++] = tensor;
}

size_t update_scratch(const Update *update) {
    const size_t squares = update->max_grad_norm > 0 ? update->chunk_count * sizeof(Squares) : 0;
    return update->tensor_count * sizeof *update->tensors +
           update->rule_count * sizeof *update->rules + squares;
}

void update_free(Update *update) {
    free(update->tensors);
    free(update->rules);
    *update = (Update){0};
}

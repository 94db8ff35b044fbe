// One parameter's update under an UpdateRule, whose coefficients are `rule`.
#pragma once

#include "kernels/math/real.h"
#include "kernels/update.h"

typedef struct {
    real parameter;
    real average;
    real square_average;
    real max_square_average;
} Trained;

// weight * value, which a weight of 0 turns off even where the value is infinite.
FORMULA real decay_of(real value, real weight) {
    return weight == 0 ? 0 : weight * value;
}

FORMULA real adam_direction(UpdateMethod method, Trained *trained, real gradient,
                            const real *rule) {
    real square = rule[RULE_SQUARE_KEPT] * trained->square_average +
                  rule[RULE_SQUARE_ADDED] * gradient * gradient;
    trained->square_average = square;
    if (method == METHOD_AMSGRAD) {
        square = at_least(square, trained->max_square_average);
        trained->max_square_average = square;
    }
    return trained->average / (real_sqrt(square) * rule[RULE_ROOT_CORRECTION] + rule[RULE_EPS]);
}

FORMULA Trained train(UpdateMethod method, Trained trained, real gradient, const real *rule) {
    gradient =
        rule[RULE_GRADIENT_SIGN] * gradient + decay_of(trained.parameter, rule[RULE_COUPLED_DECAY]);
    trained.average =
        rule[RULE_AVERAGE_KEPT] * trained.average + rule[RULE_AVERAGE_ADDED] * gradient;
    real direction = gradient;
    if (method == METHOD_MOMENTUM) direction = trained.average;
    if (method == METHOD_NESTEROV) direction += rule[RULE_AVERAGE_KEPT] * trained.average;
    if (method == METHOD_ADAM || method == METHOD_AMSGRAD)
        direction = adam_direction(method, &trained, gradient, rule);
    trained.parameter -=
        rule[RULE_STEP_SIZE] * direction + decay_of(trained.parameter, rule[RULE_DECOUPLED_DECAY]);
    return trained;
}

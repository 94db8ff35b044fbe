#include "daemon/command/settings.h"

#include <math.h>

#define ADAMW_WEIGHT_DECAY 0.01

enum { MAX_ACCUMULATE = 65536 };

static const char *const algorithm_names[] = {
    [ALGORITHM_ADAM] = "adam", [ALGORITHM_ADAMW] = "adamw", [ALGORITHM_SGD] = "sgd", NULL};

const Parameter setting_parameters[SETTING_COUNT] = {
    [SETTING_LR] = RANGE_PARAMETER("lr", 0.001, 0, DBL_MAX),
    [SETTING_BETA1] = RANGE_PARAMETER("beta1", 0.9, 0, BELOW_ONE),
    [SETTING_BETA2] = RANGE_PARAMETER("beta2", 0.999, 0, BELOW_ONE),
    [SETTING_EPS] = RANGE_PARAMETER("eps", 1e-8, 0, DBL_MAX),
    [SETTING_WEIGHT_DECAY] = RANGE_PARAMETER("weight_decay", 0, 0, DBL_MAX),
    [SETTING_MOMENTUM] = RANGE_PARAMETER("momentum", 0, 0, DBL_MAX),
    [SETTING_DAMPENING] = REAL_PARAMETER("dampening", 0),
    [SETTING_NESTEROV] = FLAG_PARAMETER("nesterov", false),
    [SETTING_AMSGRAD] = FLAG_PARAMETER("amsgrad", false),
    [SETTING_MAXIMIZE] = FLAG_PARAMETER("maximize", false),
    [SETTING_DECOUPLED] = FLAG_PARAMETER("decoupled_weight_decay", false),
    [SETTING_ALGORITHM] = CHOICE_PARAMETER("algorithm", ALGORITHM_ADAM, algorithm_names),
    [SETTING_MAX_GRAD_NORM] = RANGE_PARAMETER("max_grad_norm", 0, 0, DBL_MAX),
    [SETTING_CHECK_FINITE] = FLAG_PARAMETER("check_finite", true),
    [SETTING_ACCUMULATE] = INTEGER_PARAMETER("accumulate", 1, 1, MAX_ACCUMULATE),
};

Settings settings_unset(void) {
    Settings settings;
    for (int i = 0; i < SETTING_COUNT; i++) settings.values[i] = NAN;
    return settings;
}

Settings settings_resolve(const Settings *shared, const Settings *group) {
    Settings resolved = *shared;
    double *values = resolved.values;
    if (values[SETTING_ALGORITHM] == ALGORITHM_ADAMW && isnan(values[SETTING_WEIGHT_DECAY]))
        values[SETTING_WEIGHT_DECAY] = ADAMW_WEIGHT_DECAY;
    if (isnan(values[SETTING_DECOUPLED]))
        values[SETTING_DECOUPLED] = values[SETTING_ALGORITHM] == ALGORITHM_ADAMW;
    for (int i = 0; i < SETTING_COUNT; i++) {
        if (group && !isnan(group->values[i])) values[i] = group->values[i];
        if (isnan(values[i])) values[i] = setting_parameters[i].fallback;
    }
    return resolved;
}

bool setting_applies(const Settings *settings, Setting setting) {
    const bool sgd = settings->values[SETTING_ALGORITHM] == ALGORITHM_SGD;
    switch (setting) {
    case SETTING_BETA1:
    case SETTING_BETA2:
    case SETTING_EPS:
    case SETTING_AMSGRAD:
    case SETTING_DECOUPLED: return !sgd;
    case SETTING_MOMENTUM:
    case SETTING_DAMPENING:
    case SETTING_NESTEROV: return sgd;
    default: return true;
    }
}

Status settings_check(const Settings *settings) {
    const double *values = settings->values;
    for (Setting each = 0; each < SETTING_COUNT; each++)
        if (!setting_applies(settings, each) && values[each] != setting_parameters[each].fallback)
            return fail(STATUS_BAD_PARAMETER, "setting \"%s\" means nothing to the algorithm %s",
                        setting_parameters[each].name,
                        algorithm_names[(int)values[SETTING_ALGORITHM]]);
    if (values[SETTING_NESTEROV] != 0 &&
        (values[SETTING_MOMENTUM] == 0 || values[SETTING_DAMPENING] != 0))
        return fail(STATUS_BAD_PARAMETER,
                    "setting \"nesterov\" needs a \"momentum\" above 0 and no \"dampening\"");
    return STATUS_OK;
}

UpdateSettings settings_for_update(const Settings *settings) {
    const double *values = settings->values;
    const Algorithm adam = values[SETTING_DECOUPLED] != 0 ? ALGORITHM_ADAMW : ALGORITHM_ADAM;
    return (UpdateSettings){.algorithm =
                                values[SETTING_ALGORITHM] == ALGORITHM_SGD ? ALGORITHM_SGD : adam,
                            .lr = values[SETTING_LR],
                            .beta1 = values[SETTING_BETA1],
                            .beta2 = values[SETTING_BETA2],
                            .eps = values[SETTING_EPS],
                            .weight_decay = values[SETTING_WEIGHT_DECAY],
                            .momentum = values[SETTING_MOMENTUM],
                            .dampening = values[SETTING_DAMPENING],
                            .nesterov = values[SETTING_NESTEROV] != 0,
                            .amsgrad = values[SETTING_AMSGRAD] != 0,
                            .maximize = values[SETTING_MAXIMIZE] != 0};
}

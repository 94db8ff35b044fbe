// An optimizer's settings. They are described and checked as an op's parameters are.
#pragma once

#include "kernels/op.h"

typedef enum {
    // A single step may have its own.
    SETTING_LR,
    SETTING_BETA1,
    SETTING_BETA2,
    SETTING_EPS,
    SETTING_WEIGHT_DECAY,
    SETTING_MOMENTUM,
    // A group may have its own, and those above.
    SETTING_DAMPENING,
    SETTING_NESTEROV,
    SETTING_AMSGRAD,
    SETTING_MAXIMIZE,
    SETTING_DECOUPLED,
    // One for the whole optimizer.
    SETTING_ALGORITHM,
    SETTING_MAX_GRAD_NORM,
    SETTING_CHECK_FINITE,
    SETTING_ACCUMULATE,
    SETTING_COUNT
} Setting;

enum { STEP_SETTING_COUNT = SETTING_DAMPENING, GROUP_SETTING_COUNT = SETTING_ALGORITHM };

typedef struct {
    double values[SETTING_COUNT]; // NaN: not set
} Settings;

extern const Parameter setting_parameters[SETTING_COUNT];

Settings settings_unset(void);
// Each value is the group's (if there is one), else the shared one, else the default.
Settings settings_resolve(const Settings *shared, const Settings *group);

// These take resolved settings.
bool setting_applies(const Settings *settings, Setting setting);
Status settings_check(const Settings *settings);
UpdateSettings settings_for_update(const Settings *settings);

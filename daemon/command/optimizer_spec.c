#include "daemon/command/optimizer_spec.h"

#include <stdlib.h>

void setting_changes_apply(const SettingChanges *changes, Settings *settings) {
    for (int i = 0; i < SETTING_COUNT; i++)
        if (changes->given >> i & 1) settings->values[i] = changes->settings.values[i];
}

void optimizer_spec_free(OptimizerSpec *spec) {
    free(spec->groups);
    free((void *)spec->params);
    *spec = (OptimizerSpec){0};
}

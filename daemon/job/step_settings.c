#include "daemon/job/step_settings.h"

#include <math.h>
#include <stdlib.h>

static Status take_overrides(const StepSettings *settings, const StepOptions *options) {
    for (size_t i = 0; i < options->override_count; i++) {
        const Override *each = &options->overrides[i];
        if (each->group != ALL_GROUPS && each->group >= settings->group_count)
            return fail(
                STATUS_BAD_PARAMETER, "parameter \"%s.%zu\": the optimizer's last group is %zu",
                setting_parameters[each->setting].name, each->group, settings->group_count - 1);
        settings->overrides[min_size(each->group, settings->group_count)].values[each->setting] =
            each->value;
    }
    return STATUS_OK;
}

Status step_settings_resolve(StepSettings *settings, const Definition *definition,
                             const StepOptions *earlier, const StepOptions *options) {
    const size_t count = definition->group_count;
    *settings = (StepSettings){count, calloc(count, sizeof *settings->groups),
                               calloc(count + 1, sizeof *settings->overrides)};
    if (!settings->groups || !settings->overrides) return fail_out_of_host_memory();
    for (size_t i = 0; i <= count; i++) settings->overrides[i] = settings_unset();
    if (earlier) TRY(take_overrides(settings, earlier));
    TRY(take_overrides(settings, options));
    for (size_t i = 0; i < count; i++) {
        Settings resolved = definition_settings(definition, i);
        resolved = settings_resolve(&resolved, &settings->overrides[count]);
        resolved = settings_resolve(&resolved, &settings->overrides[i]);
        TRY(settings_check(&resolved));
        settings->groups[i] = settings_for_update(&resolved);
    }
    return STATUS_OK;
}

Status step_settings_list(const StepSettings *settings, StepOptions *options) {
    for (size_t i = 0; i <= settings->group_count; i++) {
        const size_t group = i < settings->group_count ? i : ALL_GROUPS;
        for (int setting = 0; setting < STEP_SETTING_COUNT; setting++) {
            const double value = settings->overrides[i].values[setting];
            if (!isnan(value))
                TRY(step_options_add_override(options, (Override){group, (Setting)setting, value}));
        }
    }
    return STATUS_OK;
}

void step_settings_free(StepSettings *settings) {
    free(settings->groups);
    free(settings->overrides);
    *settings = (StepSettings){0};
}

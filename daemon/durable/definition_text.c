#include "daemon/durable/definition_text.h"

#include "daemon/import/parameters.h"

#include <math.h>

// Only a departure from the algorithm's own kind of decay is worth saying.
static bool goes_without_saying(const Settings *settings, int setting) {
    const bool is_adamw = settings->values[SETTING_ALGORITHM] == ALGORITHM_ADAMW;
    return setting == SETTING_DECOUPLED && (settings->values[setting] != 0) == is_adamw;
}

static void print_settings(Text *text, const Settings *settings, int count) {
    for (int i = 0; i < count; i++) {
        if (!setting_applies(settings, (Setting)i) || goes_without_saying(settings, i)) continue;
        if (i == SETTING_BETA1)
            text_append_string(text, "\"betas\":[");
        else if (i != SETTING_BETA2)
            text_printf(text, "\"%s\":", setting_parameters[i].name);
        parameter_print(text, &setting_parameters[i], settings->values[i]);
        text_append_string(text, i == SETTING_BETA2 ? "]," : ",");
    }
}

// Parameters are in order of group. Returns the first that it leaves.
static size_t print_params(Text *text, const Definition *definition, size_t first) {
    const Param *params = definition->params;
    size_t next = first;
    text_append_string(text, "\"params\":[");
    for (; next < definition->param_count && params[next].group == params[first].group; next++) {
        if (next > first) text_append_string(text, ",");
        text_append_quoted(text, params[next].tensor->slot.name);
    }
    text_append_string(text, "]");
    return next;
}

void definition_print(Text *text, const Definition *definition) {
    const Settings shared = settings_resolve(&definition->shared, NULL);
    print_settings(text, &shared, SETTING_COUNT);
    if (!definition->has_groups) {
        print_params(text, definition, 0);
        return;
    }
    text_append_string(text, "\"groups\":[");
    for (size_t group = 0, next = 0; group < definition->group_count; group++) {
        const Settings settings = definition_settings(definition, group);
        text_append_string(text, group > 0 ? ",{" : "{");
        print_settings(text, &settings, GROUP_SETTING_COUNT);
        next = print_params(text, definition, next);
        text_append_string(text, "}");
    }
    text_append_string(text, "]");
}

static void print_given_settings(Text *text, const Settings *settings) {
    for (int i = 0; i < SETTING_COUNT; i++) {
        if (isnan(settings->values[i])) continue;
        text_printf(text, "\"%s\":", setting_parameters[i].name);
        parameter_print(text, &setting_parameters[i], settings->values[i]);
        text_append_string(text, ",");
    }
}

void definition_print_given(Text *text, const Definition *definition) {
    text_append_string(text, "{");
    print_given_settings(text, &definition->shared);
    if (definition->has_groups) text_append_string(text, "\"groups\":[{");
    for (size_t group = 0, next = 0; group < definition->group_count; group++) {
        if (group > 0) text_append_string(text, "},{");
        print_given_settings(text, &definition->groups[group]);
        next = print_params(text, definition, next);
    }
    text_append_string(text, definition->has_groups ? "}]}" : "}");
}

#include "daemon/import/step_options.h"

#include "protocol/number_text.h"

#include <stdio.h>

static const Parameter repeat = INTEGER_PARAMETER("repeat", 1, 1, LARGEST_INTEGER);
// As in PyTorch, a schedule may go below zero, though an optimizer cannot start there.
static const Parameter step_lr = REAL_PARAMETER("lr", 0);
static const Parameter grad_scale = RANGE_PARAMETER("grad_scale", 1, ABOVE_ZERO, DBL_MAX);
static const Parameter expected_step = INTEGER_PARAMETER("expected_step", 0, 0, LARGEST_INTEGER);

// A name, or a number such as a rank.
static Status read_worker(char *worker, const JsonDocument *document, const json_t *node) {
    if (json_is_string(node)) {
        TRY(name_check(json_string_value(node)));
        memcpy(worker, json_string_value(node), json_string_length(node) + 1);
        return STATUS_OK;
    }
    int64_t number = 0;
    TRY(json_document_scalar(document, node, DATATYPE_INT64, &number));
    *number_print_int64(worker, number) = '\0';
    return STATUS_OK;
}

static Status fail_unknown_option(const char *key) {
    NameList known = {"grad_scale, expected_step, worker"};
    for (int i = 0; i < STEP_SETTING_COUNT; i++) name_list_add(&known, setting_parameters[i].name);
    name_list_add(&known, "and each setting for one group, as lr.0");
    return fail_unknown(STATUS_BAD_PARAMETER, "parameter", key, &known);
}

// "lr" or "lr.0". STEP_SETTING_COUNT if it is none.
static int find_setting(const char *key) {
    const size_t length = strcspn(key, ".");
    int i = 0;
    while (i < STEP_SETTING_COUNT && (strlen(setting_parameters[i].name) != length ||
                                      strncmp(setting_parameters[i].name, key, length) != 0))
        i++;
    return i;
}

bool step_options_include(const char *key) {
    const char *const others[] = {repeat.name, grad_scale.name, expected_step.name, "worker",
                                  "optimizer"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (strcmp(key, others[i]) == 0) return true;
    return find_setting(key) < STEP_SETTING_COUNT;
}

static Status read_override(StepOptions *options, const JsonDocument *document, const char *key,
                            const json_t *node) {
    const char *dot = strchr(key, '.');
    const char *end = key + strlen(key);
    const int setting = find_setting(key);
    uint64_t group = ALL_GROUPS;
    if (setting == STEP_SETTING_COUNT ||
        (dot && (number_parse_uint64(dot + 1, end, &group) != end || group == ALL_GROUPS)))
        return fail_unknown_option(key);
    Override override = {group, (Setting)setting};
    const Parameter *parameter = setting == SETTING_LR ? &step_lr : &setting_parameters[setting];
    TRY(parameter_read(parameter, "parameter", document, node, &override.value));
    return step_options_add_override(options, override);
}

static Status read_option(StepOptions *options, const JsonDocument *document, const char *key,
                          const json_t *node, unsigned kinds) {
    double value = 0;
    if ((kinds & TAKES_REPEAT) && strcmp(key, repeat.name) == 0) {
        TRY(parameter_read(&repeat, "parameter", document, node, &value));
        options->repeat = (uint64_t)value;
    } else if (!(kinds & TAKES_UPDATE)) {
        return fail_unknown(STATUS_BAD_PARAMETER, "parameter", key,
                            &(NameList){"repeat, timeout, priority, profile"});
    } else if ((kinds & TAKES_OPTIMIZER) && strcmp(key, "optimizer") == 0) {
        options->optimizer = json_string_value(node);
        if (!options->optimizer)
            return fail(STATUS_BAD_PARAMETER, "parameter \"optimizer\" must name an optimizer");
    } else if (strcmp(key, "worker") == 0) {
        return status_about(read_worker(options->worker, document, node), "parameter", key);
    } else if (strcmp(key, grad_scale.name) == 0) {
        return parameter_read(&grad_scale, "parameter", document, node, &options->grad_scale);
    } else if (strcmp(key, expected_step.name) == 0) {
        TRY(parameter_read(&expected_step, "parameter", document, node, &value));
        options->has_expected_step = true;
        options->expected_step = (int64_t)value;
    } else {
        return read_override(options, document, key, node);
    }
    return STATUS_OK;
}

Status step_options_read(StepOptions *options, Parameters given, unsigned kinds) {
    const char *key = NULL;
    json_t *node = NULL;
    json_object_foreach(given.object, key, node)
        TRY(read_option(options, given.document, key, node, kinds));
    return STATUS_OK;
}

static void print_option(Text *text, const Parameter *option, const char *suffix, double value) {
    text_printf(text, "%c\"%s%s\":", text->size > 0 ? ',' : '{', option->name, suffix);
    parameter_print(text, option, value);
}

void step_options_print(Text *text, const StepOptions *options) {
    if (step_options_grad_scale(options) != 1)
        print_option(text, &grad_scale, "", options->grad_scale);
    for (size_t i = 0; i < options->override_count; i++) {
        const Override *each = &options->overrides[i];
        char suffix[MAX_NUMBER_TEXT] = "";
        if (each->group != ALL_GROUPS) snprintf(suffix, sizeof suffix, ".%zu", each->group);
        print_option(text, &setting_parameters[each->setting], suffix, each->value);
    }
    if (text->size > 0) text_append_string(text, "}");
}

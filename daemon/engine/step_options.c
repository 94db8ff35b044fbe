#include "daemon/engine/step_options.h"

#include "protocol/number_text.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const Parameter grad_scale = RANGE_PARAMETER("grad_scale", 1, ABOVE_ZERO, DBL_MAX);
static const Parameter expected_step = INTEGER_PARAMETER("expected_step", 0, 0, LARGEST_INTEGER);

typedef struct {
    StepOptions *options;
    const OptionSources *sources;
    const JsonDocument *document; // of the layer being read
    size_t group_count;
} Reader;

// A name, or a number such as a rank.
static Status read_worker(const Reader *reader, const json_t *node) {
    char *worker = reader->options->worker;
    if (json_is_string(node)) {
        TRY(name_check(json_string_value(node)));
        memcpy(worker, json_string_value(node), json_string_length(node) + 1);
        return STATUS_OK;
    }
    int64_t number = 0;
    TRY(json_document_scalar(reader->document, node, DATATYPE_INT64, &number));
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
    return find_setting(key) < STEP_SETTING_COUNT || strcmp(key, grad_scale.name) == 0 ||
           strcmp(key, expected_step.name) == 0 || strcmp(key, "worker") == 0;
}

static Status read_override(const Reader *reader, const char *key, const json_t *node) {
    const size_t length = strcspn(key, ".");
    const char *end = key + strlen(key);
    uint64_t group = reader->group_count;
    if (key[length] && (number_parse_uint64(key + length + 1, end, &group) != end))
        return fail_unknown_option(key);
    if (key[length] && group >= reader->group_count)
        return fail(STATUS_BAD_PARAMETER, "parameter \"%.64s\": the optimizer's last group is %zu",
                    key, reader->group_count - 1);
    const int setting = find_setting(key);
    if (setting == STEP_SETTING_COUNT) return fail_unknown_option(key);
    return parameter_read(&setting_parameters[setting], "parameter", reader->document, node,
                          &reader->options->overrides[group].values[setting]);
}

static Status read_option(const Reader *reader, const char *key, const json_t *node) {
    StepOptions *options = reader->options;
    if (reader->sources->names_optimizer && strcmp(key, "optimizer") == 0) return STATUS_OK;
    if (reader->sources->in_program && strcmp(key, "repeat") == 0) return STATUS_OK;
    if (strcmp(key, "worker") == 0)
        return status_about(read_worker(reader, node), "parameter", key);
    if (strcmp(key, grad_scale.name) == 0)
        return parameter_read(&grad_scale, "parameter", reader->document, node,
                              &options->grad_scale);
    if (strcmp(key, expected_step.name) == 0)
        return parameter_read(&expected_step, "parameter", reader->document, node,
                              &options->expected_step);
    return read_override(reader, key, node);
}

static Status read_all(Reader *reader, const Definition *definition) {
    Settings *overrides = reader->options->overrides;
    for (size_t i = 0; i <= reader->group_count; i++) overrides[i] = settings_unset();
    const char *key = NULL;
    json_t *node = NULL;
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
        const Parameters given = reader->sources->layers[layer];
        reader->document = given.document;
        json_object_foreach(given.object, key, node) TRY(read_option(reader, key, node));
    }
    for (size_t i = 0; i < reader->group_count; i++) {
        Settings settings = definition_settings(definition, i);
        settings = settings_resolve(&settings, &overrides[reader->group_count]);
        settings = settings_resolve(&settings, &overrides[i]);
        TRY(settings_check(&settings));
        reader->options->groups[i] = settings_for_update(&settings);
    }
    return STATUS_OK;
}

Status step_options_read(StepOptions *options, const Definition *definition,
                         const OptionSources *sources) {
    const size_t count = definition->group_count;
    *options = (StepOptions){.grad_scale = 1,
                             .expected_step = NAN,
                             .groups = calloc(count, sizeof *options->groups),
                             .overrides = calloc(count + 1, sizeof *options->overrides)};
    if (!options->groups || !options->overrides) return fail_out_of_host_memory();
    return read_all(&(Reader){options, sources, NULL, count}, definition);
}

static void print_option(Text *text, const Parameter *option, const char *suffix, double value) {
    text_printf(text, "%c\"%s%s\":", text->size > 0 ? ',' : '{', option->name, suffix);
    parameter_print(text, option, value);
}

Status step_options_print(Text *text, const StepOptions *options, const Definition *definition) {
    if (options->grad_scale != 1) print_option(text, &grad_scale, "", options->grad_scale);
    for (size_t group = 0; group <= definition->group_count; group++) {
        char suffix[MAX_NUMBER_TEXT] = "";
        if (group < definition->group_count) snprintf(suffix, sizeof suffix, ".%zu", group);
        for (int i = 0; i < STEP_SETTING_COUNT; i++) {
            const double value = options->overrides[group].values[i];
            if (!isnan(value)) print_option(text, &setting_parameters[i], suffix, value);
        }
    }
    if (text->size > 0) text_append_string(text, "}");
    return text_status(text);
}

void step_options_free(StepOptions *options) {
    free(options->groups);
    free(options->overrides);
    options->groups = NULL;
    options->overrides = NULL;
}

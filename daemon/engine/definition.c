#include "daemon/engine/definition.h"

#include "daemon/engine/parameter.h"
#include "protocol/array.h"
#include "protocol/infer_request.h"
#include "protocol/name.h"

#include <math.h>
#include <string.h>

enum { MAX_GROUPS = 4096 };

typedef struct {
    Definition *definition;
    JsonDocument *document;
    Claims *claims;
    json_t *names; // those listed so far, as a set
} Reader;

static Status read_betas(const JsonDocument *document, const json_t *node, Settings *settings) {
    double *betas = &settings->values[SETTING_BETA1];
    size_t count = 0;
    betas[0] = betas[1] = NAN;
    if (json_is_null(node)) return STATUS_OK;
    if (json_document_numbers(document, node, DATATYPE_FP64, betas, 2, &count) == STATUS_OK &&
        count == 2 && betas[0] >= 0 && betas[0] < 1 && betas[1] >= 0 && betas[1] < 1)
        return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER,
                "setting \"betas\" must be two numbers, each at least 0 and below 1");
}

// `count` says how many of the settings may be given here. A null brings back the default.
static Status read_setting(const JsonDocument *document, const char *key, const json_t *node,
                           int count, Settings *settings) {
    if (strcmp(key, "betas") == 0) return read_betas(document, node, settings);
    for (int i = 0; i < count; i++) {
        if (strcmp(key, setting_parameters[i].name) != 0) continue;
        settings->values[i] = NAN;
        if (json_is_null(node)) return STATUS_OK;
        return parameter_read(&setting_parameters[i], "setting", document, node,
                              &settings->values[i]);
    }
    NameList known = {"params, betas"};
    if (count == SETTING_COUNT) name_list_add(&known, "groups");
    for (int i = 0; i < count; i++) name_list_add(&known, setting_parameters[i].name);
    return fail_unknown(STATUS_BAD_PARAMETER, "setting", key, &known);
}

static Status read_settings(const JsonDocument *document, json_t *object, int count,
                            Settings *settings) {
    if (!json_is_object(object))
        return fail(STATUS_BAD_REQUEST, "%s must be a JSON object",
                    count == SETTING_COUNT ? "the definition" : "each of the \"groups\"");
    const char *key = NULL;
    json_t *node = NULL;
    json_object_foreach(object, key, node) {
        const bool is_list =
            strcmp(key, "params") == 0 || (count == SETTING_COUNT && strcmp(key, "groups") == 0);
        if (!is_list) TRY(read_setting(document, key, node, count, settings));
    }
    return STATUS_OK;
}

static Status add_trainee(const Reader *reader, const char *name, size_t group) {
    Definition *definition = reader->definition;
    if (definition->trainee_count == MAX_REQUEST_TENSORS)
        return fail(STATUS_TOO_LARGE, "an optimizer has at most %d parameters",
                    MAX_REQUEST_TENSORS);
    if (json_object_get(reader->names, name))
        return fail(STATUS_BAD_REQUEST, "tensor \"%.255s\" is listed twice", name);
    if (json_object_set_new(reader->names, name, json_true()) != 0)
        return fail_out_of_host_memory();
    Trainee *trainees =
        array_grow(definition->trainees, definition->trainee_count, sizeof *trainees);
    if (!trainees) return fail_out_of_host_memory();
    definition->trainees = trainees;
    Trainee *trainee = &trainees[definition->trainee_count++];
    *trainee = (Trainee){.group = group};
    return claims_add(reader->claims, name, ACCESS_WRITE, &trainee->tensor);
}

static Status read_params(const Reader *reader, const json_t *owner, size_t group) {
    const json_t *names = json_document_list(reader->document, json_member(owner, "params"));
    bool is_valid = json_array_size(names) > 0;
    for (size_t i = 0; is_valid && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        is_valid = name != NULL;
        if (name) TRY(add_trainee(reader, name, group));
    }
    if (is_valid) return STATUS_OK;
    return fail(STATUS_BAD_REQUEST, "\"params\" must list the names of one or more tensors");
}

static Status create_groups(Definition *definition, size_t count, bool are_explicit) {
    if (count == 0 || count > MAX_GROUPS)
        return fail(STATUS_BAD_REQUEST, "\"groups\" must list 1 to %d objects", MAX_GROUPS);
    definition->groups = calloc(count, sizeof *definition->groups);
    if (!definition->groups) return fail_out_of_host_memory();
    definition->group_count = count;
    definition->has_groups = are_explicit;
    for (size_t i = 0; i < count; i++) definition->groups[i] = settings_unset();
    return STATUS_OK;
}

static Status keep_members(const Reader *reader, const Definition *base) {
    TRY(create_groups(reader->definition, base->group_count, base->has_groups));
    memcpy(reader->definition->groups, base->groups, base->group_count * sizeof *base->groups);
    for (size_t i = 0; i < base->trainee_count; i++)
        TRY(add_trainee(reader, base->trainees[i].tensor->slot.name, base->trainees[i].group));
    return STATUS_OK;
}

// A change that lists the present groups without any "params" alters only their settings.
static bool only_adjusts(const json_t *groups, const Definition *base) {
    if (!base || !base->has_groups || json_array_size(groups) != base->group_count) return false;
    for (size_t i = 0; i < base->group_count; i++)
        if (json_member(json_array_get(groups, i), "params")) return false;
    return true;
}

static Status read_groups(const Reader *reader, const json_t *groups, const Definition *base) {
    Definition *definition = reader->definition;
    const bool keeps_members = only_adjusts(groups, base);
    TRY(keeps_members ? keep_members(reader, base)
                      : create_groups(definition, json_array_size(groups), true));
    for (size_t i = 0; i < definition->group_count; i++) {
        json_t *group = json_array_get(groups, i);
        TRY(read_settings(reader->document, group, GROUP_SETTING_COUNT, &definition->groups[i]));
        if (!keeps_members) TRY(read_params(reader, group, i));
    }
    return STATUS_OK;
}

static Status read_members(const Reader *reader, const Definition *base) {
    const json_t *root = reader->document->root;
    const json_t *groups = json_member(root, "groups");
    const bool has_params = json_member(root, "params") != NULL;
    if (groups && has_params)
        return fail(STATUS_BAD_REQUEST, "give either \"params\" or \"groups\", not both");
    if (groups) return read_groups(reader, groups, base);
    if (base && !has_params) return keep_members(reader, base);
    TRY(create_groups(reader->definition, 1, false));
    return read_params(reader, root, 0);
}

Status definition_read(Definition *definition, JsonDocument *document, const Definition *base,
                       Claims *claims) {
    *definition = (Definition){.shared = base ? base->shared : settings_unset()};
    TRY(read_settings(document, document->root, SETTING_COUNT, &definition->shared));
    const Reader reader = {definition, document, claims, json_object()};
    const Status status = read_members(&reader, base);
    json_decref(reader.names);
    TRY(status);
    for (size_t i = 0; i < definition->group_count; i++) {
        const Settings settings = definition_settings(definition, i);
        TRY(settings_check(&settings));
    }
    return STATUS_OK;
}

static void print_settings(Text *text, const Settings *settings, int count) {
    for (int i = 0; i < count; i++) {
        if (!setting_applies(settings, (Setting)i)) continue;
        if (i == SETTING_BETA1)
            text_append_string(text, "\"betas\":[");
        else if (i != SETTING_BETA2)
            text_printf(text, "\"%s\":", setting_parameters[i].name);
        parameter_print(text, &setting_parameters[i], settings->values[i]);
        text_append_string(text, i == SETTING_BETA2 ? "]," : ",");
    }
}

// Trainees are in order of group. Returns the first that it leaves.
static size_t print_params(Text *text, const Definition *definition, size_t first) {
    const Trainee *trainees = definition->trainees;
    size_t next = first;
    text_append_string(text, "\"params\":[");
    for (; next < definition->trainee_count && trainees[next].group == trainees[first].group;
         next++) {
        if (next > first) text_append_string(text, ",");
        text_append_quoted(text, trainees[next].tensor->slot.name);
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

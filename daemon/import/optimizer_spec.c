#include "daemon/import/optimizer_spec.h"

#include "daemon/import/parameters.h"
#include "protocol/array.h"
#include "protocol/name.h"

#include <math.h>

static Status read_betas(const JsonDocument *document, const json_t *node,
                         SettingChanges *changes) {
    double *betas = &changes->settings.values[SETTING_BETA1];
    size_t count = 0;
    changes->given |= 1U << SETTING_BETA1 | 1U << SETTING_BETA2;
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
                           int count, SettingChanges *changes) {
    if (strcmp(key, "betas") == 0) return read_betas(document, node, changes);
    for (int i = 0; i < count; i++) {
        if (strcmp(key, setting_parameters[i].name) != 0) continue;
        double *value = &changes->settings.values[i];
        changes->given |= 1U << i;
        *value = NAN;
        if (json_is_null(node)) return STATUS_OK;
        return parameter_read(&setting_parameters[i], "setting", document, node, value);
    }
    NameList known = {"params, betas"};
    if (count == SETTING_COUNT) name_list_add(&known, "groups");
    for (int i = 0; i < count; i++) name_list_add(&known, setting_parameters[i].name);
    return fail_unknown(STATUS_BAD_PARAMETER, "setting", key, &known);
}

static Status read_settings(const JsonDocument *document, json_t *object, int count,
                            SettingChanges *changes) {
    if (!json_is_object(object))
        return fail(STATUS_BAD_REQUEST, "%s must be a JSON object",
                    count == SETTING_COUNT ? "the definition" : "each of the \"groups\"");
    const char *key = NULL;
    json_t *node = NULL;
    json_object_foreach(object, key, node) {
        const bool is_list =
            strcmp(key, "params") == 0 || (count == SETTING_COUNT && strcmp(key, "groups") == 0);
        if (!is_list) TRY(read_setting(document, key, node, count, changes));
    }
    return STATUS_OK;
}

static Status read_params(OptimizerSpec *spec, JsonDocument *document, json_t *node,
                          GroupSpec *group) {
    if (!node) return STATUS_OK;
    const json_t *names = json_document_list(document, node);
    group->param_count = json_array_size(names);
    for (size_t i = 0; i < group->param_count; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!name) return fail_no_params();
        TRY(ARRAY_APPEND(spec->params, spec->param_count, name));
    }
    return group->param_count > 0 ? STATUS_OK : fail_no_params();
}

Status optimizer_spec_import(OptimizerSpec *spec, JsonDocument *document) {
    *spec = (OptimizerSpec){0};
    TRY(read_settings(document, document->root, SETTING_COUNT, &spec->shared));
    const json_t *groups = json_member(document->root, "groups");
    json_t *params = json_member(document->root, "params");
    if (groups && params)
        return fail(STATUS_BAD_REQUEST, "give either \"params\" or \"groups\", not both");
    if (!groups && !params) return STATUS_OK;
    const size_t count = groups ? json_array_size(groups) : 1;
    if (count == 0 || count > MAX_GROUPS)
        return fail(STATUS_BAD_REQUEST, "\"groups\" must list 1 to %d objects", MAX_GROUPS);
    spec->groups = calloc(count, sizeof *spec->groups);
    if (!spec->groups) return fail_out_of_host_memory();
    spec->group_count = count;
    spec->has_groups = groups != NULL;
    if (params) return read_params(spec, document, params, spec->groups);
    for (size_t i = 0; i < count; i++) {
        json_t *group = json_array_get(groups, i);
        TRY(read_settings(document, group, GROUP_SETTING_COUNT, &spec->groups[i].changes));
        TRY(read_params(spec, document, json_member(group, "params"), &spec->groups[i]));
    }
    return STATUS_OK;
}

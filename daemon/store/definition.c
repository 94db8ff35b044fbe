#include "daemon/store/definition.h"

#include "daemon/command/inference.h"
#include "daemon/command/names.h"
#include "protocol/array.h"

typedef struct {
    Definition *definition;
    Claims *claims;
    Names listed;
} Builder;

static Status add_param(Builder *builder, const char *name, size_t group) {
    Definition *definition = builder->definition;
    if (definition->param_count == MAX_REQUEST_TENSORS)
        return fail(STATUS_TOO_LARGE, "an optimizer has at most %d parameters",
                    MAX_REQUEST_TENSORS);
    if (names_get(&builder->listed, name, NULL))
        return fail(STATUS_BAD_REQUEST, "tensor \"%.255s\" is listed twice", name);
    TRY(names_set(&builder->listed, name, 0));
    Param param = {.group = group};
    TRY(claims_add(builder->claims, name, ACCESS_WRITE, &param.tensor));
    return ARRAY_APPEND(definition->params, definition->param_count, param);
}

static Status create_groups(Definition *definition, size_t count, bool are_explicit) {
    definition->groups = calloc(count, sizeof *definition->groups);
    if (!definition->groups) return fail_out_of_host_memory();
    definition->group_count = count;
    definition->has_groups = are_explicit;
    for (size_t i = 0; i < count; i++) definition->groups[i] = settings_unset();
    return STATUS_OK;
}

static Status keep_members(Builder *builder, const Definition *base) {
    TRY(create_groups(builder->definition, base->group_count, base->has_groups));
    memcpy(builder->definition->groups, base->groups, base->group_count * sizeof *base->groups);
    for (size_t i = 0; i < base->param_count; i++)
        TRY(add_param(builder, base->params[i].tensor->slot.name, base->params[i].group));
    return STATUS_OK;
}

static Status list_members(Builder *builder, const OptimizerSpec *spec) {
    if (spec->group_count == 0) return fail_no_params();
    TRY(create_groups(builder->definition, spec->group_count, spec->has_groups));
    const char *const *name = spec->params;
    for (size_t group = 0; group < spec->group_count; group++) {
        if (spec->groups[group].param_count == 0) return fail_no_params();
        for (size_t i = 0; i < spec->groups[group].param_count; i++)
            TRY(add_param(builder, *name++, group));
    }
    return STATUS_OK;
}

// A change that lists the present groups without any parameters alters only their settings.
static bool keeps_members(const OptimizerSpec *spec, const Definition *base) {
    if (!base || spec->param_count > 0) return false;
    return spec->group_count == 0 || (base->has_groups && spec->group_count == base->group_count);
}

Status definition_create(Definition *definition, const OptimizerSpec *spec, const Definition *base,
                         Claims *claims) {
    *definition = (Definition){.shared = base ? base->shared : settings_unset()};
    setting_changes_apply(&spec->shared, &definition->shared);
    Builder builder = {definition, claims};
    const Status status =
        keeps_members(spec, base) ? keep_members(&builder, base) : list_members(&builder, spec);
    names_free(&builder.listed);
    TRY(status);
    for (size_t i = 0; i < definition->group_count; i++) {
        if (i < spec->group_count)
            setting_changes_apply(&spec->groups[i].changes, &definition->groups[i]);
        const Settings settings = definition_settings(definition, i);
        TRY(settings_check(&settings));
    }
    return STATUS_OK;
}

Status definition_complete(Definition *definition, Tenant *tenant, const Definition *former,
                           const char *created_as) {
    size_t bytes = definition->group_count * sizeof(Settings) + strlen(created_as);
    for (Param *param = definition->params; param < definition->params + definition->param_count;
         param++) {
        param->sum_offset = definition->sum_bytes;
        definition->sum_bytes += round_up(param_state_bytes(param), DEVICE_ALIGNMENT);
        bytes += sizeof *param + strlen(param->tensor->slot.name);
    }
    bytes *= CHARGED_COPIES;
    const size_t covered = min_size(bytes, former->charged);
    if (bytes > covered) TRY(tenant_charge_host(tenant, bytes - covered));
    tenant_charge_host_anyway(tenant, covered);
    definition->payer = tenant;
    definition->charged = bytes;
    definition->created_as = strdup(created_as);
    return definition->created_as ? STATUS_OK : fail_out_of_host_memory();
}

void definition_free(Definition *definition) {
    for (size_t i = 0; i < definition->param_count; i++)
        for (int kind = 0; kind < STATE_COUNT; kind++)
            buffer_release(definition->params[i].state[kind]);
    if (definition->payer) tenant_refund_host(definition->payer, definition->charged);
    free(definition->params);
    free(definition->groups);
    free(definition->created_as);
    *definition = (Definition){0};
}

Settings definition_settings(const Definition *definition, size_t group) {
    return settings_resolve(&definition->shared, &definition->groups[group]);
}

size_t definition_state_bytes(const Definition *definition) {
    size_t bytes = 0;
    for (size_t i = 0; i < definition->param_count; i++)
        for (int kind = 0; kind < STATE_COUNT; kind++)
            if (definition->params[i].state[kind])
                bytes += definition->params[i].state[kind]->bytes;
    return bytes;
}

const char *state_name(const Definition *definition, StateKind kind) {
    static const char *const names[STATE_COUNT] = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq",
                                                   "master"};
    const bool is_sgd = definition->shared.values[SETTING_ALGORITHM] == ALGORITHM_SGD;
    return is_sgd && kind == STATE_AVERAGE ? "momentum_buffer" : names[kind];
}

size_t param_state_bytes(const Param *param) {
    const Contents *contents = &param->tensor->contents;
    return shape_bytes(&contents->shape, datatype_computed(contents->datatype));
}

Status param_provide_state(Param *param, const Definition *definition, Tenant *tenant) {
    const Settings resolved = definition_settings(definition, param->group);
    const UpdateSettings settings = settings_for_update(&resolved);
    const Contents *contents = &param->tensor->contents;
    for (StateKind kind = 0; kind < STATE_MASTER; kind++)
        if (!param->state[kind] && update_uses_state(&settings, contents->datatype, kind))
            TRY(buffer_create_zeroed(tenant, param_state_bytes(param), &param->state[kind]));
    Buffer **master = &param->state[STATE_MASTER];
    if (*master || !update_uses_state(&settings, contents->datatype, STATE_MASTER))
        return STATUS_OK;
    TRY(buffer_create(tenant, param_state_bytes(param), master));
    return device_convert(tenant->device,
                          &(Tensor){(*master)->data, DATATYPE_FP32, contents->shape},
                          &(Tensor){contents->buffer->data, contents->datatype, contents->shape});
}

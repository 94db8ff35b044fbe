// An optimizer's state as a collection: P.step, P.exp_avg and so on, for each parameter P.
#include "daemon/service/collections.h"
#include "daemon/store/transaction.h"
#include "protocol/array.h"
#include "protocol/element.h"
#include "protocol/name.h"

#include <inttypes.h>
#include <stdio.h>

#define STEP "step"

typedef struct {
    char text[MAX_NAME_BYTES + 32];
} Key;

static Key key_of(const Param *param, const char *state) {
    Key key;
    snprintf(key.text, sizeof key.text, "%s.%s", param->tensor->slot.name, state);
    return key;
}

static bool is_sgd(const Definition *definition) {
    return definition->shared.values[SETTING_ALGORITHM] == ALGORITHM_SGD;
}

// As in PyTorch, a momentum buffer exists only once it has seen a gradient.
static bool is_in_use(const Definition *definition, const Param *param, StateKind kind) {
    return param->state[kind] &&
           (kind != STATE_AVERAGE || !is_sgd(definition) || param->momentum_steps > 0);
}

typedef struct Command Command;

struct Command {
    Status (*action)(Command *command);
    Tenant *tenant;
    const char *name;
    Collection *collected;
    const Collection *given;
    const char *only; // the parameter to collect; NULL for all

    Transaction *transaction;
    Optimizer *optimizer;
    Definition fresh; // the optimizer's own, with the new states and counts
};

static Status with_parameters(Command *command) {
    Claims claims = {.tenant = command->tenant};
    TRY(optimizer_open(command->tenant, command->name, &command->optimizer));
    const Definition *definition = &command->optimizer->definition;
    const Access access = command->transaction ? ACCESS_WRITE : ACCESS_READ;
    Status status = optimizer_check_exists(command->optimizer);
    for (size_t i = 0; status == STATUS_OK && i < definition->param_count; i++)
        status = claims_add(&claims, definition->params[i].tensor->slot.name, access, NULL);
    if (status == STATUS_OK) {
        claims_lock(&claims);
        if (command->transaction) {
            command->transaction->claims = &claims;
            command->transaction->slot = &command->optimizer->slot;
        }
        status = command->action(command);
        claims_unlock(&claims);
    }
    slot_close(&command->optimizer->slot);
    claims_free(&claims);
    definition_free(&command->fresh);
    return status;
}

// SIZE_MAX if it is no parameter of this optimizer.
static size_t position_of(const Command *command, const char *name) {
    registry_lock(&command->tenant->tensors);
    const Resident *tensor = (const Resident *)registry_find(&command->tenant->tensors, name);
    const size_t position =
        tensor && tensor->optimizer == command->optimizer ? tensor->position : SIZE_MAX;
    registry_unlock(&command->tenant->tensors);
    return position;
}

static Status collect(Command *command) {
    const Definition *definition = &command->optimizer->definition;
    const size_t position = command->only ? position_of(command, command->only) : 0;
    if (position == SIZE_MAX)
        return fail(STATUS_NOT_FOUND, "optimizer \"%s\" has no parameter \"%.255s\"", command->name,
                    command->only);
    const Param *const first = definition->params + position;
    const Param *const end = first + (command->only ? 1 : definition->param_count);
    Collection *collection = command->collected;
    TRY(slot_check_certain(&command->optimizer->slot));
    char step[24];
    snprintf(step, sizeof step, "%" PRId64, command->optimizer->step);
    TRY(collection_set_metadata(collection, (const char *[]){STEP, step, NULL}));
    for (const Param *each = first; each < end; each++)
        TRY(collection_add(
            collection,
            (NamedTensor){key_of(each, STEP).text, {NULL, DATATYPE_INT64}, each->steps}));
    for (const Param *each = first; each < end; each++) {
        const Contents *parameter = &each->tensor->contents;
        for (StateKind kind = 0; kind < STATE_COUNT; kind++) {
            if (!is_in_use(definition, each, kind)) continue;
            const Contents state = {buffer_retain(each->state[kind]),
                                    datatype_computed(parameter->datatype), parameter->shape};
            TRY(collection_add(
                collection, (NamedTensor){key_of(each, state_name(definition, kind)).text, state}));
        }
    }
    return STATUS_OK;
}

Status optimizer_collect_state(const Context *context, const char *name, const char *param,
                               Collection *collection) {
    return with_parameters(&(Command){collect, context->tenant, name, collection, .only = param});
}

static Status find_param(const Command *command, const char *key, Param **param,
                         const char **state) {
    const char *dot = strrchr(key, '.');
    char name[MAX_NAME_BYTES + 2];
    snprintf(name, sizeof name, "%.*s", dot ? (int)min_size((size_t)(dot - key), sizeof name) : 0,
             key);
    const size_t position = position_of(command, name);
    *param = position == SIZE_MAX ? NULL : &command->fresh.params[position];
    if (!*param || !dot)
        return fail(STATUS_BAD_DATA, "it is not PARAMETER.STATE for a parameter of this optimizer");
    *state = dot + 1;
    return STATUS_OK;
}

static Status read_count(const Command *command, const Contents *contents, int64_t *steps) {
    if (contents->datatype != DATATYPE_INT64 || shape_count(&contents->shape) != 1)
        return fail(STATUS_BAD_DATATYPE, "it must be one INT64");
    TRY(device_copy(command->tenant->device, steps, contents->buffer->data, sizeof *steps));
    return *steps >= 0 && (double)*steps <= LARGEST_INTEGER
               ? STATUS_OK
               : fail(STATUS_BAD_DATA, "it is out of range");
}

static Status read_entry(const Command *command, const char *key, const Contents *contents) {
    const Definition *definition = &command->optimizer->definition;
    Param *param = NULL;
    const char *state = NULL;
    TRY(find_param(command, key, &param, &state));
    if (strcmp(state, STEP) == 0) return read_count(command, contents, &param->steps);
    const Contents *parameter = &param->tensor->contents;
    Settings settings = definition_settings(definition, param->group);
    // Either may be turned on later.
    settings.values[SETTING_MOMENTUM] = settings.values[SETTING_AMSGRAD] = 1;
    const UpdateSettings update = settings_for_update(&settings);
    NameList known = {STEP};
    for (StateKind kind = 0; kind < STATE_COUNT; kind++) {
        if (!update_uses_state(&update, parameter->datatype, kind)) continue;
        name_list_add(&known, state_name(definition, kind));
        if (strcmp(state, state_name(definition, kind)) != 0) continue;
        const Datatype datatype = datatype_computed(parameter->datatype);
        if (contents->datatype != datatype || !shape_equal(&contents->shape, &parameter->shape))
            return fail(STATUS_SHAPE_MISMATCH, "it is %s %s, and must be %s %s",
                        datatype_name(contents->datatype), shape_text(&contents->shape).text,
                        datatype_name(datatype), shape_text(&parameter->shape).text);
        param->state[kind] = buffer_retain(contents->buffer);
        return STATUS_OK;
    }
    return fail_unknown(STATUS_BAD_DATA, "state", state, &known);
}

// Adam's moments mean nothing without each other and their count.
static Status complete(const Command *command, Param *param) {
    const Definition *definition = &command->optimizer->definition;
    const int given = (param->steps >= 0) + (param->state[STATE_AVERAGE] != NULL) +
                      (param->state[STATE_SQUARE_AVERAGE] != NULL);
    if (!is_sgd(definition) && given % 3 != 0)
        return fail(STATUS_BAD_DATA,
                    "parameter \"%s\" needs step, exp_avg and exp_avg_sq, or none of them",
                    param->tensor->slot.name);
    if (param->steps < 0) param->steps = 0;
    if (is_sgd(definition) && param->state[STATE_AVERAGE])
        param->momentum_steps = param->steps > 0 ? param->steps : 1;
    return param_provide_state(param, definition, command->tenant);
}

// Without one in the metadata, it is the highest of the parameters' counts.
static Status read_step(const Command *command, int64_t *step) {
    const char *given = collection_metadata(command->given, STEP);
    for (size_t i = 0; i < command->fresh.param_count; i++)
        if (command->fresh.params[i].steps > *step) *step = command->fresh.params[i].steps;
    if (!given) return STATUS_OK;
    if (element_parse_string(given, DATATYPE_INT64, step) == STATUS_OK && *step >= 0 &&
        (double)*step <= LARGEST_INTEGER)
        return STATUS_OK;
    return fail(STATUS_BAD_DATA, "the metadata's \"step\" must be a count");
}

// The same definition, with no state and with counts that say so.
static Status copy_bare(Definition *fresh, const Definition *present) {
    *fresh = (Definition){present->shared,
                          array_copy(present->groups, present->group_count, sizeof(Settings)),
                          present->group_count, present->has_groups};
    if (!fresh->groups) return fail_out_of_host_memory();
    for (size_t i = 0; i < present->param_count; i++) {
        const Param param = {present->params[i].tensor, present->params[i].group, .steps = -1};
        TRY(ARRAY_APPEND(fresh->params, fresh->param_count, param));
    }
    return STATUS_OK;
}

static Status read_given(Command *command) {
    TRY(copy_bare(&command->fresh, &command->optimizer->definition));
    for (const NamedTensor *each = command->given->items;
         each < command->given->items + command->given->count; each++)
        TRY(status_about(read_entry(command, each->name, &each->contents), "tensor", each->name));
    return STATUS_OK;
}

static Status replace_state(Command *command) {
    const Definition *present = &command->optimizer->definition;
    Definition *fresh = &command->fresh;
    TRY(read_given(command));
    for (size_t i = 0; i < fresh->param_count; i++) TRY(complete(command, &fresh->params[i]));
    Restart restart = {command->optimizer};
    TRY(read_step(command, &restart.step));
    TRY(definition_complete(fresh, command->tenant, present, present->created_as));
    TRY(transaction_define(command->transaction, command->optimizer, fresh));
    TRY(transaction_add(command->transaction, (Change){CHANGE_RESTART, .restart = restart}));
    return transaction_commit(command->transaction);
}

static Status patch_param(const Command *command, Param *param, const Param *present) {
    bool has_state = false;
    for (StateKind kind = 0; kind < STATE_COUNT; kind++) has_state |= param->state[kind] != NULL;
    if (!has_state && param->steps < 0) {
        *param = *present;
        for (StateKind kind = 0; kind < STATE_COUNT; kind++) buffer_retain(param->state[kind]);
        return STATUS_OK;
    }
    if (!has_state && param->steps == 0) param->steps = -1; // it starts again
    param->in_round = present->in_round;
    return complete(command, param);
}

static Status patch_state(Command *command) {
    const Definition *present = &command->optimizer->definition;
    Definition *fresh = &command->fresh;
    TRY(read_given(command));
    for (size_t i = 0; i < fresh->param_count; i++)
        TRY(patch_param(command, &fresh->params[i], &present->params[i]));
    TRY(definition_complete(fresh, command->tenant, present, present->created_as));
    TRY(transaction_define(command->transaction, command->optimizer, fresh));
    return transaction_commit(command->transaction);
}

static Status put_state(Transaction *transaction, void *arguments) {
    Command *command = arguments;
    command->transaction = transaction;
    return with_parameters(command);
}

Status optimizer_put_state(Context *context, const char *name, const Collection *collection) {
    const Entry entry = collection_entry(collection, ENTRY_PUT_STATE, name);
    return transact(context, &entry, put_state,
                    &(Command){replace_state, context->tenant, name, .given = collection});
}

Status optimizer_patch_state(Context *context, const char *name, const Collection *collection) {
    const Entry entry = collection_entry(collection, ENTRY_PATCH_STATE, name);
    return transact(context, &entry, put_state,
                    &(Command){patch_state, context->tenant, name, .given = collection});
}

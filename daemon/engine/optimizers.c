#include "daemon/engine/optimizers.h"

#include "daemon/engine/definition.h"
#include "daemon/store/changes.h"
#include "protocol/element.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// One call on an optimizer, which stays locked for it.
typedef struct {
    Tenant *tenant;
    Optimizer *optimizer;
    JsonDocument *document;
    Claims claims;
    Definition definition; // the new one; after install(), the former
    Text canonical;
} Edit;

static void describe_losses(Text *text, const Losses *losses) {
    const size_t first = losses->count - min_size(losses->count, KEPT_LOSSES);
    text_append_string(text, ",\"losses\":[");
    for (size_t i = first; i < losses->count; i++) {
        text_printf(text, "%s[%" PRId64 ",", i > first ? "," : "",
                    losses->items[i % KEPT_LOSSES].step);
        elements_print(text, DATATYPE_FP64, &losses->items[i % KEPT_LOSSES].value, 1);
        text_append_string(text, "]");
    }
    text_append_string(text, "]");
}

static void describe(Text *text, const Slot *slot) {
    const Optimizer *optimizer = (const Optimizer *)slot;
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, slot->name);
    text_printf(text, ",\"step\":%" PRId64 ",\"pending\":%zu,", optimizer->step,
                optimizer->round.submissions);
    definition_print(text, &optimizer->definition);
    describe_losses(text, &optimizer->losses);
    text_append_string(text, "}");
}

static Status try_edit(Tenant *tenant, const char *name, JsonDocument *document,
                       Status (*action)(Edit *edit), Text *reply) {
    Edit edit = {.tenant = tenant, .document = document, .claims.tenant = tenant};
    TRY(optimizer_open(tenant, name, &edit.optimizer));
    const Status status = action(&edit);
    if (status == STATUS_OK && reply) describe(reply, &edit.optimizer->slot);
    slot_close(&edit.optimizer->slot);
    definition_free(&edit.definition);
    claims_free(&edit.claims);
    text_free(&edit.canonical);
    return status;
}

static Status edit_optimizer(Tenant *tenant, const char *name, JsonDocument *document,
                             Status (*action)(Edit *edit), Text *reply) {
    Nanoseconds deadline = 0;
    Status status = STATUS_OK;
    do {
        TRY(change_begin());
        status = change_end(try_edit(tenant, name, document, action, reply));
    } while (buffer_await_readers(status, &deadline));
    return status;
}

static Status check_trainable(const Optimizer *optimizer, const Resident *tensor) {
    TRY(resident_check_exists(tensor));
    if (!datatype_is_float(tensor->contents.datatype))
        return fail(STATUS_BAD_DATATYPE, "tensor \"%s\" is %s, and a parameter must be of floats",
                    tensor->slot.name, datatype_name(tensor->contents.datatype));
    if (tensor->optimizer && tensor->optimizer != optimizer)
        return fail(STATUS_CONFLICT, "tensor \"%s\" already belongs to optimizer \"%s\"",
                    tensor->slot.name, tensor->optimizer->slot.name);
    return STATUS_OK;
}

// A parameter that stays keeps its state and its counts.
static Status equip(Edit *edit, Trainee *trainee) {
    const Definition *definition = &edit->definition;
    const Resident *tensor = trainee->tensor;
    const size_t group = trainee->group;
    if (tensor->optimizer) *trainee = tensor->optimizer->definition.trainees[tensor->position];
    for (int kind = 0; kind < STATE_COUNT; kind++) buffer_retain(trainee->state[kind]);
    trainee->group = group;
    const Settings settings = definition_settings(definition, group);
    const UpdateSettings update = settings_for_update(&settings);
    return trainee_provide_state(edit->tenant, trainee, &update);
}

static Status equip_all(Edit *edit) {
    const Definition *definition = &edit->definition;
    for (size_t i = 0; i < definition->trainee_count; i++)
        TRY(check_trainable(edit->optimizer, definition->trainees[i].tensor));
    for (size_t i = 0; i < definition->trainee_count; i++)
        TRY(equip(edit, &definition->trainees[i]));
    definition_place_sums(&edit->definition);
    return STATUS_OK;
}

// With the tensors of both definitions locked. One without parameters deletes the optimizer.
static void swap_definitions(Edit *edit) {
    Optimizer *optimizer = edit->optimizer;
    const Definition former = optimizer->definition;
    registry_lock(&edit->tenant->tensors);
    definition_set_owner(&former, NULL);
    definition_set_owner(&edit->definition, optimizer);
    registry_unlock(&edit->tenant->tensors);
    optimizer_begin_change(edit->tenant);
    optimizer->definition = edit->definition;
    optimizer->slot.exists = edit->definition.trainee_count > 0;
    optimizer->restarts += !optimizer->slot.exists;
    optimizer_end_change(edit->tenant);
    edit->definition = former;
}

static Status install(Edit *edit) {
    const Definition *former = &edit->optimizer->definition;
    for (size_t i = 0; i < former->trainee_count; i++)
        TRY(claims_add(&edit->claims, former->trainees[i].tensor->slot.name, ACCESS_WRITE, NULL));
    claims_lock(&edit->claims);
    Optimizer *optimizer = edit->optimizer;
    const char *created_as = optimizer->slot.exists ? optimizer->created_as : edit->canonical.data;
    Status status = equip_all(edit);
    if (status == STATUS_OK)
        status = optimizer_charge(edit->tenant, optimizer, &edit->definition, created_as);
    if (status == STATUS_OK) swap_definitions(edit);
    claims_unlock(&edit->claims);
    return status;
}

static Status create(Edit *edit) {
    Optimizer *optimizer = edit->optimizer;
    TRY(definition_read(&edit->definition, edit->document, NULL, &edit->claims));
    definition_print(&edit->canonical, &edit->definition);
    TRY(text_status(&edit->canonical));
    if (optimizer->slot.exists) {
        if (strcmp(optimizer->created_as, edit->canonical.data) == 0) return STATUS_OK;
        return fail(STATUS_CONFLICT,
                    "optimizer \"%s\" was created with another definition; PATCH changes it",
                    optimizer->slot.name);
    }
    TRY(install(edit));
    optimizer->created_as = edit->canonical.data;
    edit->canonical = (Text){0};
    return STATUS_OK;
}

static bool setting_differs(const Definition *a, const Definition *b, Setting setting) {
    return definition_settings(a, 0).values[setting] != definition_settings(b, 0).values[setting];
}

static bool params_differ(const Definition *a, const Definition *b) {
    if (a->trainee_count != b->trainee_count || a->group_count != b->group_count) return true;
    for (size_t i = 0; i < a->trainee_count; i++)
        if (a->trainees[i].tensor != b->trainees[i].tensor ||
            a->trainees[i].group != b->trainees[i].group)
            return true;
    return false;
}

static Status change(Edit *edit) {
    const Optimizer *optimizer = edit->optimizer;
    const Definition *present = &optimizer->definition;
    const Definition *wanted = &edit->definition;
    TRY(optimizer_check_exists(optimizer));
    TRY(definition_read(&edit->definition, edit->document, present, &edit->claims));
    if (setting_differs(present, wanted, SETTING_ALGORITHM))
        return fail(STATUS_CONFLICT, "the \"algorithm\" cannot change: the state belongs to it");
    if (optimizer->round.submissions > 0 &&
        (params_differ(present, wanted) || setting_differs(present, wanted, SETTING_ACCUMULATE)))
        return fail(STATUS_CONFLICT,
                    "\"params\" and \"accumulate\" cannot change during a round; flush it first");
    return install(edit);
}

static void restart(Edit *edit) {
    Optimizer *optimizer = edit->optimizer;
    optimizer_begin_change(edit->tenant);
    Round ended = optimizer_restart(optimizer, 0);
    optimizer_end_change(edit->tenant);
    round_free(&ended);
}

// The master copy is no moment: it is the parameter, which a reset keeps.
static Status reset(Edit *edit) {
    TRY(optimizer_check_exists(edit->optimizer));
    const Definition *definition = &edit->optimizer->definition;
    Trainee *const end = definition->trainees + definition->trainee_count;
    for (Trainee *trainee = definition->trainees; trainee < end; trainee++)
        for (int kind = 0; kind < STATE_MASTER; kind++)
            if (trainee->state[kind]) TRY(buffer_unshare(&trainee->state[kind]));
    for (Trainee *trainee = definition->trainees; trainee < end; trainee++) {
        for (int kind = 0; kind < STATE_MASTER; kind++) {
            const Buffer *moment = trainee->state[kind];
            if (moment) TRY(device_zero(edit->tenant->device, moment->data, moment->bytes));
        }
        trainee->steps = trainee->momentum_steps = 0;
    }
    restart(edit);
    return STATUS_OK;
}

static Status destroy(Edit *edit) {
    TRY(optimizer_check_exists(edit->optimizer));
    TRY(install(edit));
    restart(edit);
    free(edit->optimizer->created_as);
    edit->optimizer->created_as = NULL;
    return STATUS_OK;
}

Status optimizer_create(Tenant *tenant, const char *name, JsonDocument *document, Text *reply) {
    return edit_optimizer(tenant, name, document, create, reply);
}

Status optimizer_change(Tenant *tenant, const char *name, JsonDocument *document, Text *reply) {
    return edit_optimizer(tenant, name, document, change, reply);
}

Status optimizer_reset(Tenant *tenant, const char *name, Text *reply) {
    return edit_optimizer(tenant, name, NULL, reset, reply);
}

Status optimizer_delete(Tenant *tenant, const char *name) {
    return edit_optimizer(tenant, name, NULL, destroy, NULL);
}

Status optimizer_describe(Tenant *tenant, const char *name, const StepWait *wait, Text *reply) {
    Slot *slot = NULL;
    TRY(registry_pin(&tenant->optimizers, name, &slot));
    const Optimizer *optimizer = (const Optimizer *)slot;
    registry_lock(&tenant->optimizers);
    Status status = optimizer_check_exists(optimizer);
    if (status == STATUS_OK) status = optimizer_await_step(tenant, optimizer, wait);
    if (status == STATUS_OK) describe(reply, slot);
    slot_unpin_locked(slot);
    registry_unlock(&tenant->optimizers);
    return status;
}

Status optimizers_list(Tenant *tenant, Text *text) {
    return registry_list(&tenant->optimizers, "", describe, text);
}

#include "daemon/store/optimizer.h"

#include "protocol/name.h"

#include <stdlib.h>

#define CHECK_INTERVAL (500 * MILLISECOND)

// A checkpoint, a listing or a restore makes this many of whatever is kept, and cannot be refused.
enum { COPIES = 3 };

static Status set_charge(Tenant *tenant, size_t *charged, size_t bytes) {
    if (bytes > *charged)
        TRY(tenant_charge_host(tenant, bytes - *charged));
    else
        tenant_refund_host(tenant, *charged - bytes);
    *charged = bytes;
    return STATUS_OK;
}

Status optimizer_open(Tenant *tenant, const char *name, Optimizer **optimizer) {
    Slot *slot = NULL;
    TRY(registry_open(&tenant->optimizers, name, ACCESS_WRITE, &slot));
    *optimizer = (Optimizer *)slot;
    return STATUS_OK;
}

Status optimizer_check_exists(const Optimizer *optimizer) {
    if (optimizer->slot.exists) return STATUS_OK;
    return fail(STATUS_NOT_FOUND, "there is no optimizer \"%s\"", optimizer->slot.name);
}

Status optimizer_charge(Tenant *tenant, Optimizer *optimizer, const Definition *definition,
                        const char *created_as) {
    size_t bytes = definition->group_count * sizeof(Settings);
    for (size_t i = 0; i < definition->trainee_count; i++)
        bytes += sizeof(Trainee) + strlen(definition->trainees[i].tensor->slot.name);
    if (definition->trainee_count > 0) bytes += strlen(created_as);
    return set_charge(tenant, &optimizer->charged, COPIES * bytes);
}

void optimizer_begin_change(Tenant *tenant) {
    registry_lock(&tenant->optimizers);
}

void optimizer_end_change(Tenant *tenant) {
    registry_unlock(&tenant->optimizers);
    pthread_cond_broadcast(&tenant->optimizer_changed);
}

void optimizer_note_loss(Optimizer *optimizer, double loss) {
    Losses *losses = &optimizer->losses;
    const size_t index = losses->count++ % KEPT_LOSSES;
    losses->items[index].step = optimizer->step;
    losses->items[index].value = loss;
}

Status optimizer_await_step(Tenant *tenant, const Optimizer *optimizer, const StepWait *wait) {
    const uint64_t restarts = optimizer->restarts;
    const Nanoseconds end = clock_now() + wait->timeout;
    Nanoseconds next_check = clock_now() + CHECK_INTERVAL;
    for (Nanoseconds now = clock_now(); optimizer->step < wait->step && now < end;
         now = clock_now()) {
        if (tenant->is_closing) return fail(STATUS_UNAVAILABLE, "the daemon is shutting down");
        if (now >= next_check) {
            TRY(wait->check_wanted(wait->context));
            next_check = now + CHECK_INTERVAL;
        }
        const struct timespec until = clock_timespec(next_check < end ? next_check : end);
        pthread_cond_clockwait(&tenant->optimizer_changed, &tenant->optimizers.mutex,
                               CLOCK_MONOTONIC, &until);
        if (optimizer->restarts != restarts)
            return fail(STATUS_CONFLICT, "optimizer \"%s\" was reset or deleted during the wait",
                        optimizer->slot.name);
    }
    return STATUS_OK;
}

Round optimizer_end_round(Optimizer *optimizer) {
    const Round ended = optimizer->round;
    optimizer->round = (Round){0};
    for (size_t i = 0; ended.submissions > 0 && i < optimizer->definition.trainee_count; i++)
        optimizer->definition.trainees[i].in_round = false;
    return ended;
}

Round optimizer_restart(Optimizer *optimizer, int64_t step) {
    optimizer->step = step;
    optimizer->losses.count = 0;
    optimizer->restarts++;
    return optimizer_end_round(optimizer);
}

Status round_charge(Tenant *tenant, Round *round, size_t workers, size_t option_bytes) {
    round->payer = tenant;
    const size_t bytes = COPIES * (workers * MAX_NAME_BYTES + option_bytes);
    return set_charge(tenant, &round->charged, max_size(bytes, round->charged));
}

void round_free(Round *round) {
    tenant_refund_host(round->payer, round->charged);
    buffer_release(round->sums);
    json_decref(round->workers);
    text_free(&round->options);
    *round = (Round){0};
}

const char *state_name(const Definition *definition, StateKind kind) {
    static const char *const names[STATE_COUNT] = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq",
                                                   "master"};
    const bool is_sgd = definition->shared.values[SETTING_ALGORITHM] == ALGORITHM_SGD;
    return is_sgd && kind == STATE_AVERAGE ? "momentum_buffer" : names[kind];
}

size_t trainee_state_bytes(const Trainee *trainee) {
    const Contents *contents = &trainee->tensor->contents;
    return shape_bytes(&contents->shape, datatype_computed(contents->datatype));
}

Status trainee_provide_state(Tenant *tenant, Trainee *trainee, const UpdateSettings *settings) {
    const Datatype datatype = trainee->tensor->contents.datatype;
    for (StateKind kind = 0; kind < STATE_MASTER; kind++)
        if (!trainee->state[kind] && update_uses_state(settings, datatype, kind))
            TRY(buffer_create_zeroed(tenant, trainee_state_bytes(trainee), &trainee->state[kind]));
    Buffer **master = &trainee->state[STATE_MASTER];
    if (*master || !update_uses_state(settings, datatype, STATE_MASTER)) return STATUS_OK;
    const Contents *parameter = &trainee->tensor->contents;
    TRY(buffer_create(tenant, trainee_state_bytes(trainee), master));
    return device_convert(tenant->device,
                          &(Tensor){(*master)->data, DATATYPE_FP32, parameter->shape},
                          &(Tensor){parameter->buffer->data, datatype, parameter->shape});
}

void definition_place_sums(Definition *definition) {
    definition->sum_bytes = 0;
    for (size_t i = 0; i < definition->trainee_count; i++) {
        Trainee *trainee = &definition->trainees[i];
        trainee->sum_offset = definition->sum_bytes;
        definition->sum_bytes += round_up(trainee_state_bytes(trainee), DEVICE_ALIGNMENT);
    }
}

void definition_set_owner(const Definition *definition, Optimizer *owner) {
    for (size_t i = 0; i < definition->trainee_count; i++) {
        definition->trainees[i].tensor->optimizer = owner;
        definition->trainees[i].tensor->position = i;
    }
}

Settings definition_settings(const Definition *definition, size_t group) {
    return settings_resolve(&definition->shared, &definition->groups[group]);
}

void definition_free(Definition *definition) {
    for (size_t i = 0; i < definition->trainee_count; i++)
        for (int kind = 0; kind < STATE_COUNT; kind++)
            buffer_release(definition->trainees[i].state[kind]);
    free(definition->trainees);
    free(definition->groups);
    *definition = (Definition){0};
}

void optimizer_empty(Slot *slot) {
    Optimizer *optimizer = (Optimizer *)slot;
    round_free(&optimizer->round);
    definition_free(&optimizer->definition);
    free(optimizer->created_as);
    tenant_refund_host(slot->registry->tenant, optimizer->charged);
}

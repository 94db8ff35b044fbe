#include "daemon/store/change.h"

#include <stdlib.h>
#include <utlist.h>

#define SWAP(a, b)                                                                                 \
    do {                                                                                           \
        __typeof__(a) held = (a);                                                                  \
        (a) = (b);                                                                                 \
        (b) = held;                                                                                \
    } while (0)

// NOLINTNEXTLINE(readability-function-cognitive-complexity): utlist's macros
static void set_ttl(Tenant *tenant, Resident *tensor, Nanoseconds ttl) {
    if (tensor->ttl > 0) DL_DELETE(tenant->expiring, tensor);
    tensor->ttl = ttl;
    tensor->logged_idle = 0;
    if (ttl > 0) DL_APPEND(tenant->expiring, tensor);
    resident_touch(tensor);
}

static void replace_tensor(Tenant *tenant, TensorChange *change, Session *owner) {
    Resident *tensor = change->tensor;
    SWAP(tensor->contents, change->contents);
    if (change->sets_metadata) SWAP(tensor->metadata, change->metadata);
    if (change->ttl != KEEP_TTL) set_ttl(tenant, tensor, change->ttl);
    tensor->version = tenant_new_version(tenant);
    tenant->tensor_count += (size_t)(tensor->contents.buffer != NULL) - tensor->slot.exists;
    slot_set_exists(&tensor->slot, tensor->contents.buffer != NULL, owner);
}

static void set_trainer(const Definition *definition, Optimizer *owner) {
    for (size_t i = 0; i < definition->param_count; i++) {
        definition->params[i].tensor->optimizer = owner;
        definition->params[i].tensor->position = i;
    }
}

static void replace_definition(const Context *context, const DefinitionChange *change) {
    Optimizer *optimizer = change->optimizer;
    set_trainer(&optimizer->definition, NULL);
    SWAP(optimizer->definition, *change->definition);
    set_trainer(&optimizer->definition, optimizer);
    optimizer->state_bytes = definition_state_bytes(&optimizer->definition);
    slot_set_exists(&optimizer->slot, optimizer->definition.param_count > 0, context->session);
    if (optimizer->slot.exists) return;
    optimizer->is_exported = false;
    optimizer->device_time = 0;
}

static void leave_round(const Optimizer *optimizer) {
    for (size_t i = 0; optimizer->round && i < optimizer->definition.param_count; i++)
        optimizer->definition.params[i].in_round = false;
}

static void restart(Restart *change) {
    Optimizer *optimizer = change->optimizer;
    for (size_t i = 0; change->clears_counts && i < optimizer->definition.param_count; i++)
        optimizer->definition.params[i].steps = optimizer->definition.params[i].momentum_steps = 0;
    leave_round(optimizer);
    SWAP(optimizer->round, change->round);
    optimizer->step = change->step;
    optimizer->losses.count = 0;
    optimizer->restarts++;
}

static void extend_round(Submission *submission) {
    Optimizer *optimizer = submission->optimizer;
    if (submission->round) SWAP(optimizer->round, submission->round);
    Round *round = optimizer->round;
    for (size_t i = 0; i < submission->param_count; i++) submission->params[i]->in_round = true;
    SWAP(round->options, submission->options);
    if (submission->worker) LL_PREPEND(round->workers, submission->worker);
    submission->worker = NULL;
    round->submissions++;
}

static void take_step(Tenant *tenant, Submission *submission) {
    Optimizer *optimizer = submission->optimizer;
    for (size_t i = 0; i < submission->param_count; i++) {
        Param *param = submission->params[i];
        param->steps++;
        param->momentum_steps += submission->groups[param->group].momentum != 0;
        param->tensor->version = tenant_new_version(tenant);
    }
    leave_round(optimizer);
    SWAP(optimizer->round, submission->round);
    optimizer->step++;
    tenant->steps_applied++;
    if (!submission->has_loss) return;
    Losses *losses = &optimizer->losses;
    losses->items[losses->count++ % KEPT_LOSSES] = (NotedLoss){optimizer->step, submission->loss};
}

static void mark_weights(const Model *model, bool is_weight) {
    for (size_t i = 0; i < model_weight_count(model); i++) {
        model->weights[i]->is_weight = is_weight;
        model->weights[i]->weight_place = i;
    }
}

static void replace_model(const Context *context, ModelChange *change) {
    Tenant *tenant = context->tenant;
    ModelSlot *entry = change->slot;
    Model *model = change->model;
    // Only then are the weights locked.
    if (!model || !entry->model || model->file != entry->model->file) {
        mark_weights(entry->model, false);
        mark_weights(model, true);
    }
    SWAP(entry->model, change->model);
    tenant->model_changes++;
    tenant->model_count += (size_t)(model != NULL) - entry->slot.exists;
    slot_set_exists(&entry->slot, model != NULL, context->session);
    if (model && model->published_at == PUBLISHED_NOW) model->published_at = tenant->last_version;
    for (size_t i = 0; i < model_weight_count(model); i++)
        slot_set_owner(&model->weights[i]->slot, entry->slot.owner);
}

static void replace_buffer(BufferChange *change) {
    if (change->gains_state) change->gains_state->state_bytes += change->buffer->bytes;
    SWAP(*change->home, change->buffer);
}

static void replace_session(const SessionChange *change) {
    Session *session = change->session;
    if (change->terms) session->terms = *change->terms;
    session->last_seen = clock_now();
    slot_set_exists(&session->slot, change->terms != NULL, NULL);
}

static void apply(const Context *context, Change *change) {
    Tenant *tenant = context->tenant;
    const bool is_lasting = change->kind == CHANGE_TENSOR && change->tensor.is_lasting;
    Session *owner = is_lasting ? NULL : context->session;
    if (change->orphan) slot_set_owner(change->orphan, owner);
    switch (change->kind) {
    case CHANGE_TENSOR: replace_tensor(tenant, &change->tensor, owner); break;
    case CHANGE_WRITTEN: change->written->version = tenant_new_version(tenant); break;
    case CHANGE_BUFFER: replace_buffer(&change->buffer); break;
    case CHANGE_EXPORT:
        change->export.tensor->exported = change->export.is_exported;
        change->export.tensor->version = tenant_new_version(tenant);
        break;
    case CHANGE_DEFINITION: replace_definition(context, &change->definition); break;
    case CHANGE_RESTART: restart(&change->restart); break;
    case CHANGE_SUBMISSION:
        if (change->submission->takes_step)
            take_step(tenant, change->submission);
        else
            extend_round(change->submission);
        break;
    case CHANGE_MODEL: replace_model(context, &change->model); break;
    case CHANGE_SESSION: replace_session(&change->session); break;
    }
}

static void show_progress(Optimizer *optimizer) {
    optimizer->shown = (Progress){optimizer->step, optimizer_pending(optimizer), optimizer->losses};
}

void changes_apply(const Context *context, Change *changes, size_t count, Slots shown) {
    Tenant *tenant = context->tenant;
    enum { OPTIMIZERS = 1, TENSORS = 2, MODELS = 4, SESSIONS = 8 };
    static const unsigned tables_of[] = {
        [CHANGE_TENSOR] = TENSORS,         [CHANGE_BUFFER] = TENSORS,
        [CHANGE_EXPORT] = TENSORS,         [CHANGE_DEFINITION] = OPTIMIZERS | TENSORS,
        [CHANGE_RESTART] = OPTIMIZERS,     [CHANGE_SUBMISSION] = OPTIMIZERS,
        [CHANGE_MODEL] = TENSORS | MODELS, [CHANGE_SESSION] = SESSIONS};
    Registry *const tables[] = {&tenant->optimizers, &tenant->tensors, &tenant->models,
                                &tenant->sessions};
    unsigned needed = shown.count > 0 ? OPTIMIZERS : 0;
    for (size_t i = 0; i < count; i++) needed |= tables_of[changes[i].kind];
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        if (needed >> i & 1) registry_lock(tables[i]);
    for (size_t i = 0; i < count; i++) apply(context, &changes[i]);
    for (size_t i = 0; i < shown.count; i++) show_progress((Optimizer *)shown.items[i]);
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        if (needed >> i & 1) registry_unlock(tables[i]);
    if (shown.count > 0) pthread_cond_broadcast(&tenant->optimizer_changed);
}

void change_release(Change *change) {
    switch (change->kind) {
    case CHANGE_TENSOR:
        buffer_release(change->tensor.contents.buffer);
        metadata_release(change->tensor.metadata);
        break;
    case CHANGE_BUFFER: buffer_release(change->buffer.buffer); break;
    case CHANGE_DEFINITION:
        definition_free(change->definition.definition);
        free(change->definition.definition);
        break;
    case CHANGE_RESTART: round_destroy(change->restart.round); break;
    case CHANGE_MODEL: model_destroy(change->model.model); break;
    default: break;
    }
}

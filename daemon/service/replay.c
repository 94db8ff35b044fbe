#include "daemon/service/replay.h"

#include "daemon/durable/call_text.h"
#include "daemon/service/adapters.h"
#include "daemon/service/collections.h"
#include "daemon/service/examining.h"
#include "daemon/service/functions.h"
#include "daemon/service/loading.h"
#include "daemon/service/models.h"
#include "daemon/service/optimizers.h"
#include "daemon/service/sessions.h"
#include "daemon/service/stored_programs.h"
#include "daemon/service/versions.h"
#include "daemon/store/linking.h"

#include <stdio.h>

typedef struct {
    Context context;
    LoggedEntry *logged;
    TensorState tensor;
    HeldFunction held;
    FoundModel model;
    Job job;
    size_t deleted;
} Redoing;

static Status read_function(Redoing *redoing, CacheKey source) {
    Function *function = NULL;
    const Status status =
        source_read(source.bytes, tenant_network_finder(redoing->context.tenant), &function);
    if (status == STATUS_OK)
        return function_keep(&redoing->context, source, function, &redoing->held);
    function_destroy(function);
    return status;
}

static Status find_function(Redoing *redoing) {
    const char *text = redoing->logged->source;
    // With its NUL, which no request's steps have.
    const CacheKey source = {text, strlen(text) + 1};
    redoing->held = function_for_source(&redoing->context, source);
    do {
        if (!redoing->held.function) TRY(read_function(redoing, source));
        TRY(function_link(&redoing->context, &redoing->held, &redoing->model.linkage));
    } while (!redoing->held.function);
    return STATUS_OK;
}

// The model may have been unloaded while the call was under way.
static Status find_version(Redoing *redoing) {
    const char *name = redoing->logged->entry.name;
    FoundModel *model = &redoing->model;
    TRY(model_find(redoing->context.tenant, name, redoing->logged->version, model));
    model->is_unloaded = false;
    return model->version ? found_model_link(model, name) : fail_no_model(name);
}

static Status call_again(Redoing *redoing) {
    Invocation *call = &redoing->logged->call;
    if (redoing->logged->source) TRY(find_function(redoing));
    if (redoing->logged->version > 0) TRY(find_version(redoing));
    call->function = redoing->model.function ? redoing->model.function : redoing->held.function;
    if (call->function) call->linkage = &redoing->model.linkage;
    TRY(job_open_logged(&redoing->job, &redoing->context, &redoing->logged->entry));
    job_run(&redoing->job);
    return outcome_report(&redoing->job.outcome);
}

static Status open_again(Context *context, const Entry *entry) {
    SessionTerms terms = {.ttl = entry->ttl};
    snprintf(terms.label, sizeof terms.label, "%s", entry->to);
    return session_open(context, entry->name, &terms);
}

static Status unless_lost(const LoggedEntry *logged, Status status) {
    return status == STATUS_NOT_FOUND && logged->is_salvaged ? STATUS_OK : status;
}

static Status delete_again(Redoing *redoing) {
    for (const char **each = redoing->logged->deleted; *each; each++, redoing->deleted++)
        TRY(unless_lost(redoing->logged, tensor_delete(&redoing->context, *each, (Condition){0})));
    return STATUS_OK;
}

static Status do_again(Redoing *redoing) {
    Context *context = &redoing->context;
    LoggedEntry *logged = redoing->logged;
    const Entry *entry = &logged->entry;
    const char *name = entry->name;
    const Contents *data = &entry->tensors[0].contents;
    const Collection collection = {
        .items = logged->tensors, .count = entry->tensor_count, .metadata = entry->metadata};
    const Condition none = {0};
    switch (entry->kind) {
    case ENTRY_PUT: return tensor_put(context, name, none, data, entry->ttl, &redoing->tensor);
    case ENTRY_FILL:
        return tensor_fill(context, name, none,
                           &(Fill){logged->filled.datatype, logged->filled.shape, entry->element},
                           entry->ttl, &redoing->tensor);
    case ENTRY_PATCH:
        return tensor_patch(context, name, none,
                            &(Patch){entry->offset, data->buffer->bytes, data->buffer},
                            &redoing->tensor);
    case ENTRY_MOVE: return tensor_move(context, name, entry->to, none, &redoing->tensor);
    case ENTRY_DELETE: return delete_again(redoing);
    case ENTRY_PUT_ALL: return tensors_put_all(context, &collection);
    case ENTRY_CREATE_OPTIMIZER:
    case ENTRY_CHANGE_OPTIMIZER:
        return optimizer_redefine(context, name, &logged->spec, logged->created_as);
    case ENTRY_RESET_OPTIMIZER: return optimizer_reset(context, name, (OptimizerView){0});
    case ENTRY_DELETE_OPTIMIZER: return unless_lost(logged, optimizer_delete(context, name));
    case ENTRY_PUT_STATE: return optimizer_put_state(context, name, &collection);
    case ENTRY_PATCH_STATE: return optimizer_patch_state(context, name, &collection);
    case ENTRY_PUT_PROGRAM:
        return stored_put_logged(context, name, logged->program, &logged->model);
    case ENTRY_LOAD_MODEL: return model_load_logged(context, entry, &logged->file, &logged->model);
    case ENTRY_PUT_ADAPTER:
        return adapter_put(context, name, &logged->adapter, &logged->model, (ModelView){0});
    case ENTRY_PUBLISH: return model_publish(context, name, &logged->model, (ModelView){0});
    case ENTRY_AMEND_MODEL: return model_amend(context, entry, &logged->model);
    case ENTRY_DELETE_MODEL: return unless_lost(logged, model_delete(context, name));
    case ENTRY_CALL: return call_again(redoing);
    case ENTRY_OPEN_SESSION: return open_again(context, entry);
    case ENTRY_END_SESSION: return session_end(context, name);
    case ENTRY_NOTHING:
    case ENTRY_EXPORT:
    case ENTRY_KIND_COUNT: break;
    }
    return STATUS_OK;
}

static Status replay_entry(void *packer, Tenant *tenant, LoggedEntry *logged, Text *reply) {
    models_examine_restored(tenant);
    // It may have ended while the command ran.
    Slot *session = NULL;
    if (logged->session) TRY(registry_pin(&tenant->sessions, logged->session, &session));
    Redoing redoing = {{tenant, .session = (Session *)session}, logged};
    const Status status = do_again(&redoing);
    if (status == STATUS_OK && reply) {
        const char *name = logged->entry.name;
        const Aftermath aftermath = {&logged->entry,
                                     &redoing.tensor,
                                     registry_find(&tenant->optimizers, name),
                                     tenant_model(tenant, name),
                                     &redoing.job,
                                     redoing.deleted};
        (*(ReplyPacker *const *)packer)(&aftermath, reply);
    }
    job_close(&redoing.job);
    function_release(&redoing.held);
    found_model_release(&redoing.model);
    if (session) slot_unpin(session);
    return status;
}

Replayer replayer_with(ReplyPacker *const *packer) {
    return (Replayer){(void *)packer, replay_entry};
}

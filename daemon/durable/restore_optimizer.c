#include "daemon/durable/restore_optimizer.h"

#include "daemon/import/optimizer_spec.h"
#include "daemon/import/step_options.h"
#include "daemon/store/transaction.h"

#include <utlist.h>

typedef struct {
    Tenant *tenant;
    const LoadedItems *items;
    json_t *record;
    Definition definition;
    Restart restart;
} Restorer;

static Status find_state(const Restorer *restorer, const Param *param, const char *kind,
                         Loaded **item) {
    *item = items_find(restorer->items, kind, param->tensor->slot.name);
    if (*item && (*item)->is_lost) return fail_damaged("some of its state is lost");
    if (!*item ||
        ((*item)->contents.buffer && (*item)->contents.buffer->bytes == param_state_bytes(param)))
        return STATUS_OK;
    return fail_damaged("a state does not fit its parameter");
}

static Status restore_param(const Restorer *restorer, Param *param, json_t *counts) {
    json_int_t steps = 0;
    json_int_t momentum_steps = 0;
    if (json_unpack(counts, "[II]", &steps, &momentum_steps) != 0)
        return fail_damaged("a count is malformed");
    param->steps = steps;
    param->momentum_steps = momentum_steps;
    for (StateKind kind = 0; kind < STATE_COUNT; kind++) {
        Loaded *item = NULL;
        TRY(find_state(restorer, param, state_name(&restorer->definition, kind), &item));
        if (!item) continue;
        param->state[kind] = item->contents.buffer;
        item->contents.buffer = NULL;
    }
    return STATUS_OK;
}

static Status restore_sums(Restorer *restorer) {
    const Definition *definition = &restorer->definition;
    Param *const end = definition->params + definition->param_count;
    Tenant *tenant = restorer->tenant;
    // The sums were read into buffers of their own. That they exist twice for now is not the
    // state's fault, so it must not be what fails to fit.
    size_t twice = 0;
    for (const Param *each = definition->params; each < end; each++)
        if (items_find(restorer->items, KIND_SUM, each->tensor->slot.name))
            twice += param_state_bytes(each);
    tenant_refund(tenant, twice);
    const Status status = round_create(tenant, definition->sum_bytes, &restorer->restart.round);
    tenant_charge_anyway(tenant, twice);
    TRY(status);
    for (Param *each = definition->params; each < end; each++) {
        Loaded *item = NULL;
        TRY(find_state(restorer, each, KIND_SUM, &item));
        each->in_round = item != NULL;
        if (!item) continue;
        TRY(device_copy(tenant->device, restorer->restart.round->sums->data + each->sum_offset,
                        item->contents.buffer->data, item->contents.buffer->bytes));
        buffer_release(item->contents.buffer);
        item->contents.buffer = NULL;
    }
    return STATUS_OK;
}

static Status read_round_options(StepOptions *options, const char *text) {
    if (!*text) return STATUS_OK;
    JsonDocument document;
    Status status = json_document_parse_within(&document, text, strlen(text), JSON_NO_LIMITS);
    if (status == STATUS_OK)
        status = step_options_read(options, (Parameters){&document, document.root}, TAKES_UPDATE);
    json_document_free(&document);
    return status;
}

static Status restore_round(Restorer *restorer, size_t pending, const char *options,
                            const json_t *workers) {
    TRY(restore_sums(restorer));
    Round *round = restorer->restart.round;
    round->submissions = pending;
    TRY(read_round_options(&round->options, options));
    TRY(round_make_room(round, json_array_size(workers), &round->options));
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const char *name = json_string_value(json_array_get(workers, i));
        Worker *worker = NULL;
        if (!name) return fail_damaged("a worker is malformed");
        TRY(round_enrol(round, name, &worker));
        LL_PREPEND(round->workers, worker);
    }
    return STATUS_OK;
}

static Status read_definition(Restorer *restorer, const char *text) {
    Definition *definition = &restorer->definition;
    Claims claims = {.tenant = restorer->tenant};
    JsonDocument document;
    OptimizerSpec spec = {0};
    Status status = json_document_parse_within(&document, text, strlen(text), JSON_NO_LIMITS);
    if (status == STATUS_OK) status = optimizer_spec_import(&spec, &document);
    if (status == STATUS_OK) status = definition_create(definition, &spec, NULL, &claims);
    for (size_t i = 0; status == STATUS_OK && i < definition->param_count; i++)
        status = resident_check_exists(definition->params[i].tensor);
    optimizer_spec_free(&spec);
    json_document_free(&document);
    claims_free(&claims);
    return status;
}

static Status read_record(Restorer *restorer) {
    const char *created_as = NULL;
    const char *text = NULL;
    json_int_t step = 0;
    json_int_t pending = 0;
    const char *options = "";
    json_t *workers = NULL;
    json_t *counts = NULL;
    if (json_unpack(restorer->record, "{ss ss sI sI s?s so so}", "created_as", &created_as,
                    "definition", &text, "step", &step, "pending", &pending, "round_options",
                    &options, "workers", &workers, "counts", &counts) != 0)
        return fail_damaged("it is malformed");
    Definition *definition = &restorer->definition;
    restorer->restart.step = step;
    TRY(read_definition(restorer, text));
    for (size_t i = 0; i < definition->param_count; i++)
        TRY(restore_param(restorer, &definition->params[i], json_array_get(counts, i)));
    TRY(definition_complete(definition, restorer->tenant, &(Definition){0}, created_as));
    return pending > 0 ? restore_round(restorer, (size_t)pending, options, workers) : STATUS_OK;
}

static Status commit(Transaction *transaction, void *arguments) {
    Restorer *restorer = arguments;
    transaction->slot = &restorer->restart.optimizer->slot;
    TRY(read_record(restorer));
    TRY(transaction_define(transaction, restorer->restart.optimizer, &restorer->definition));
    const Change restart = {CHANGE_RESTART, .restart = restorer->restart};
    restorer->restart.round = NULL;
    TRY(transaction_add(transaction, restart));
    return transaction_commit(transaction);
}

Status optimizer_restore(Tenant *tenant, const char *name, json_t *record,
                         const LoadedItems *items) {
    Restorer restorer = {tenant, items, record};
    TRY(optimizer_open(tenant, name, &restorer.restart.optimizer));
    const Status status = transact(&(Context){tenant}, &(Entry){ENTRY_NOTHING}, commit, &restorer);
    slot_close(&restorer.restart.optimizer->slot);
    round_destroy(restorer.restart.round);
    definition_free(&restorer.definition);
    return status;
}

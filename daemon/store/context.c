#include "daemon/store/context.h"

void context_settle(Context *context, const Text *reply) {
    receipts_settle(&context->tenant->receipts, context->receipt, reply);
    context->receipt = NULL;
    if (context->holds_gate) gate_end_commit(&context->tenant->gate);
    context->holds_gate = false;
}

Status context_expect_data(Context *context, const Entry *entry) {
    Journal *journal = context->tenant->device->journal;
    return journal && !context->defers ? journal->begin_draft(journal, context, entry, true)
                                       : STATUS_OK;
}

void context_note_arrival(const Context *context, size_t bytes) {
    if (context->draft) context->tenant->device->journal->advance_draft(context->draft, bytes);
}

void context_drop_draft(Context *context) {
    if (context->draft) context->tenant->device->journal->drop_draft(context->draft);
    context->draft = NULL;
}

Status context_save_deferred(const Context *context) {
    Tenant *tenant = context->tenant;
    Journal *journal = tenant->device->journal;
    if (context->defers || deferrals_are_saved(&tenant->deferrals)) return STATUS_OK;
    return journal->save(journal, tenant);
}

#include "daemon/store/context.h"

void context_settle(Context *context, const Text *reply) {
    receipts_settle(&context->tenant->receipts, context->receipt, reply);
    context->receipt = NULL;
    if (context->holds_gate) gate_end_commit(&context->tenant->gate);
    context->holds_gate = false;
}

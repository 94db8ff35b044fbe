#include "daemon/http/optimizer_routes.h"

#include "daemon/durable/definition_text.h"
#include "daemon/import/optimizer_spec.h"
#include "protocol/element.h"

#include <inttypes.h>

#define DEFAULT_WAIT (30 * SECOND)
#define LONGEST_WAIT (3600 * SECOND)

static void describe_losses(Text *text, const Losses *losses) {
    text_append_string(text, ",\"losses\":[");
    for (size_t i = losses->count - min_size(losses->count, KEPT_LOSSES); i < losses->count; i++) {
        const NotedLoss *loss = &losses->items[i % KEPT_LOSSES];
        text_separate(text);
        text_printf(text, "[%" PRId64 ",", loss->step);
        elements_print(text, DATATYPE_FP64, &loss->value, 1);
        text_append_string(text, "]");
    }
    text_append_string(text, "]");
}

void optimizer_describe(Text *text, const Slot *slot) {
    const Optimizer *optimizer = (const Optimizer *)slot;
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, slot->name);
    text_printf(text, ",\"step\":%" PRId64 ",\"pending\":%zu,", optimizer->shown.step,
                optimizer->shown.pending);
    definition_print(text, &optimizer->definition);
    describe_losses(text, &optimizer->shown.losses);
    text_append_string(text, "}");
}

OptimizerView reply_optimizer(Exchange *exchange) {
    return (OptimizerView){reply_text(exchange), optimizer_describe};
}

static Status define(Exchange *exchange, Status (*command)(Context *, const char *,
                                                           const OptimizerSpec *, OptimizerView)) {
    TRY(request_parse_json(exchange));
    OptimizerSpec spec;
    Status status = optimizer_spec_import(&spec, &exchange->document);
    if (status == STATUS_OK)
        status = command(&exchange->context, exchange->name, &spec, reply_optimizer(exchange));
    optimizer_spec_free(&spec);
    return status;
}

Status put_optimizer(Exchange *exchange) {
    return define(exchange, optimizer_create);
}

Status get_optimizer(Exchange *exchange) {
    int64_t step = 0;
    Nanoseconds timeout = DEFAULT_WAIT;
    TRY(request_query_number(exchange, "wait_step", DATATYPE_INT64, &step));
    TRY(request_query_seconds(exchange, "timeout", &timeout));
    if (step < 0) return fail(STATUS_BAD_PARAMETER, "query parameter \"wait_step\" is negative");
    if (timeout > LONGEST_WAIT)
        return fail(STATUS_BAD_PARAMETER, "query parameter \"timeout\" is over %d seconds",
                    (int)(LONGEST_WAIT / SECOND));
    return optimizer_show(&exchange->context, exchange->name, (StepWait){step, timeout},
                          reply_optimizer(exchange));
}

Status patch_optimizer(Exchange *exchange) {
    return define(exchange, optimizer_change);
}

Status reset_optimizer(Exchange *exchange) {
    return optimizer_reset(&exchange->context, exchange->name, reply_optimizer(exchange));
}

Status delete_optimizer(Exchange *exchange) {
    text_append_string(reply_text(exchange), "{}");
    return optimizer_delete(&exchange->context, exchange->name);
}

Status list_optimizers(Exchange *exchange) {
    text_append_string(reply_text(exchange), "{\"optimizers\":");
    TRY(reply_listing(exchange, &exchange->context.tenant->optimizers, "", optimizer_describe));
    text_append_string(reply_text(exchange), "}");
    return STATUS_OK;
}

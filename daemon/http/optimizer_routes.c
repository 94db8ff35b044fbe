#include "daemon/engine/optimizers.h"
#include "daemon/http/routes.h"

#define DEFAULT_WAIT (30 * SECOND)
#define LONGEST_WAIT (3600 * SECOND)

Status put_optimizer(Exchange *exchange) {
    TRY(request_parse_json(exchange));
    return optimizer_create(exchange->tenant, exchange->name, &exchange->document,
                            reply_text(exchange));
}

static Status check_wanted(void *exchange) {
    return request_check_wanted(exchange);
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
    const StepWait wait = {step, timeout, check_wanted, exchange};
    return optimizer_describe(exchange->tenant, exchange->name, &wait, reply_text(exchange));
}

Status patch_optimizer(Exchange *exchange) {
    TRY(request_parse_json(exchange));
    return optimizer_change(exchange->tenant, exchange->name, &exchange->document,
                            reply_text(exchange));
}

Status reset_optimizer(Exchange *exchange) {
    return optimizer_reset(exchange->tenant, exchange->name, reply_text(exchange));
}

Status delete_optimizer(Exchange *exchange) {
    text_append_string(reply_text(exchange), "{}");
    return optimizer_delete(exchange->tenant, exchange->name);
}

Status list_optimizers(Exchange *exchange) {
    text_append_string(reply_text(exchange), "{\"optimizers\":");
    TRY(optimizers_list(exchange->tenant, reply_text(exchange)));
    text_append_string(reply_text(exchange), "}");
    return STATUS_OK;
}

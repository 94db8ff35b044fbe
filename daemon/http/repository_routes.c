// Triton's load and unload.
#include "daemon/http/routes.h"
#include "daemon/import/load_request.h"
#include "daemon/service/models.h"
#include "daemon/service/repository.h"
#include "daemon/service/serving.h"

// The files in it are no JSON to parse, so --max-json does not apply.
static Status expect_body(Exchange *exchange) {
    if (exchange->body_bytes == UNKNOWN_SIZE) return STATUS_OK;
    return spool_expect(&exchange->json, exchange->body_bytes);
}

static Status append_body(Exchange *exchange, const char *bytes, size_t count) {
    return spool_append(&exchange->json, bytes, count);
}

const Receiver load_receiver = {.open = expect_body, .write = append_body};

Status load_model(Exchange *exchange) {
    Context *context = &exchange->context;
    TRY(model_check_name(context->tenant, exchange->name));
    const Meter meter = spool_meter(&exchange->json);
    text_append_string(reply_text(exchange), "{}");
    LoadRequest request;
    Status status = load_request_parse(&request, &exchange->json.text, meter);
    const LoadOptions options = triton_load_options(&request.config, request.version);
    if (status == STATUS_OK && request.version > 0)
        status =
            model_load(context, exchange->name, &request.source, &options, meter, (ModelView){0});
    else if (status == STATUS_OK)
        status = repository_load(context, exchange->service->options->model_repository,
                                 exchange->name, request.has_config ? &request.config : NULL);
    load_request_free(&request);
    return status;
}

Status unload_model(Exchange *exchange) {
    text_append_string(reply_text(exchange), "{}");
    TRY(model_check_name(exchange->context.tenant, exchange->name));
    return model_set_serving(&exchange->context, exchange->name, false);
}

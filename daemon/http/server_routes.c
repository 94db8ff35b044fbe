#include "daemon/http/routes.h"

#include <string.h>

Status get_server(Exchange *exchange) {
    const Tenant *tenant = exchange->tenant;
    const bool shares = request_may_share(exchange);
    const Backend *backend = tenant->device->backend;
    text_printf(
        reply_text(exchange),
        "{\"name\":\"tensord\",\"version\":\"" TENSORD_VERSION "\",\"extensions\":["
        "\"binary_tensor_data\",\"parameters\",\"statistics\",\"model_configuration\","
        "\"model_repository\",\"tensors\",\"optimizers\",\"programs\"%s%s],\"device\":\"%s\","
        "\"memory\":{\"used\":%zu,\"limit\":%zu}}",
        shares ? ",\"system_shared_memory\"" : "",
        shares && backend->sharing ? ",\"cuda_shared_memory\"" : "", backend->name,
        (size_t)tenant->memory_used, tenant->memory_limit);
    return STATUS_OK;
}

// A daemon that is not healthy has refused the request before it gets here.
Status get_health(Exchange *exchange) {
    const bool is_liveness = exchange->route->audience == FOR_LIVENESS;
    text_append_string(reply_text(exchange), is_liveness ? "{\"live\":true}" : "{\"ready\":true}");
    return STATUS_OK;
}

Status get_metrics(Exchange *exchange) {
    exchange->reply.content_type = "text/plain; version=0.0.4; charset=utf-8";
    metrics_print(reply_text(exchange), exchange->service, exchange->account);
    return STATUS_OK;
}

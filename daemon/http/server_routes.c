#include "daemon/http/routes.h"

#include "kernels/jit/compiler.h"

#include <string.h>

static const char *default_durability(const Service *service) {
    if (!service->checkpointer) return "none";
    return service->options->defers ? "deferred" : "sync";
}

static const char *fusion_state(const Backend *backend) {
    if (backend->fusion_policy == FUSE_NEVER) return "off";
    if (backend->compiler && compiler_find(backend->compiler) != STATUS_OK) return "no_nvrtc";
    return backend->fusion_policy == FUSE_ALWAYS ? "always" : "on";
}

Status get_server(Exchange *exchange) {
    const Tenant *tenant = exchange->context.tenant;
    const bool shares = exchange->context.may_share;
    const Backend *backend = tenant->device->backend;
    text_printf(reply_text(exchange),
                "{\"name\":\"tensord\",\"version\":\"" TENSORD_VERSION "\",\"extensions\":["
                "\"binary_tensor_data\",\"parameters\",\"statistics\",\"model_configuration\","
                "\"model_repository\",\"tensors\",\"optimizers\",\"programs\"%s%s],\"device\":\"%"
                "s\",\"device_description\":\"%s\","
                "\"memory\":{\"used\":%zu,\"limit\":%zu},"
                "\"host_memory\":{\"used\":%zu,\"limit\":%zu},\"checkpoints\":%s,\"durability\":\"%"
                "s\",\"tenant\":",
                shares ? ",\"system_shared_memory\"" : "",
                shares && backend->sharing ? ",\"cuda_shared_memory\"" : "", backend->name,
                backend->description, (size_t)tenant->memory_used, (size_t)tenant->memory_limit,
                (size_t)tenant->host_used, (size_t)tenant->host_limit,
                exchange->service->checkpointer ? "true" : "false",
                default_durability(exchange->service));
    text_append_quoted(reply_text(exchange), tenant->name);
    text_printf(reply_text(exchange), ",\"fusion\":\"%s\",\"shm_prefix\":", fusion_state(backend));
    text_append_quoted(reply_text(exchange), exchange->shm_prefix);
    text_append_string(reply_text(exchange), "}");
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
    const bool sees_all =
        exchange->connection->admission == ADMIT_MONITORING || !exchange->service->options->tenants;
    metrics_print(reply_text(exchange), exchange->service, sees_all ? NULL : exchange->account);
    return STATUS_OK;
}

Status save_checkpoint(Exchange *exchange) {
    Checkpointer *checkpointer = exchange->service->checkpointer;
    if (!checkpointer)
        return fail(STATUS_CONFLICT,
                    "the daemon is ephemeral: it has no --state-dir to checkpoint into");
    TRY(checkpointer_save(checkpointer));
    text_append_string(reply_text(exchange), "{}");
    return STATUS_OK;
}

#include "daemon/http/routes.h"

#include "protocol/name.h"

#include <string.h>

#define NAME "{name}"
#define KEYS(...)                                                                                  \
    (const char *const[]) {                                                                        \
        __VA_ARGS__, NULL                                                                          \
    }
#define NO_KEYS                                                                                    \
    (const char *const[]) {                                                                        \
        NULL                                                                                       \
    }

// The first match wins.
static const Route routes[] = {
    {"POST", "/v2/models/{name}/infer", run_inference, &infer_receiver},
    {"POST", "/v2/run", run_inference, &run_receiver, NO_KEYS},
    {"POST", "/v2/optimizers/{name}/step", run_inference, &step_receiver, NO_KEYS},
    {"POST", "/v2/optimizers/{name}/flush", run_inference, &flush_receiver, NO_KEYS},

    {"GET", "/v2/tensors", list_tensors, NULL, KEYS("prefix", "format")},
    {"POST", "/v2/tensors", put_tensors, &safetensors_receiver, KEYS("prefix", "format")},
    {"DELETE", "/v2/tensors", delete_tensors, NULL, KEYS("prefix")},
    {"GET", "/v2/tensors/{name}", get_tensor, NULL, KEYS("format")},
    {"PUT", "/v2/tensors/{name}", put_tensor, &put_receiver,
     KEYS("format", "datatype", "shape", "fill", "ttl")},
    {"PATCH", "/v2/tensors/{name}", patch_tensor, &patch_receiver, KEYS("offset")},
    {"DELETE", "/v2/tensors/{name}", delete_tensor, NULL, NO_KEYS},
    {"POST", "/v2/tensors/{name}/move", move_tensor, &json_receiver, NO_KEYS},
    {"POST", "/v2/tensors/{name}/export", create_export, NULL, NO_KEYS},
    {"DELETE", "/v2/tensors/{name}/export", release_export, NULL, NO_KEYS},

    {"GET", "/v2/optimizers", list_optimizers, NULL, NO_KEYS},
    {"GET", "/v2/optimizers/{name}", get_optimizer, NULL, KEYS("wait_step", "timeout")},
    {"PUT", "/v2/optimizers/{name}", put_optimizer, &json_receiver, NO_KEYS},
    {"PATCH", "/v2/optimizers/{name}", patch_optimizer, &json_receiver, NO_KEYS},
    {"DELETE", "/v2/optimizers/{name}", delete_optimizer, NULL, NO_KEYS},
    {"POST", "/v2/optimizers/{name}/reset", reset_optimizer, NULL, NO_KEYS},
    {"GET", "/v2/optimizers/{name}/state", get_optimizer_state, NULL, KEYS("param")},
    {"PUT", "/v2/optimizers/{name}/state", put_optimizer_state, &safetensors_receiver, NO_KEYS},
    {"PATCH", "/v2/optimizers/{name}/state", patch_optimizer_state, &safetensors_receiver, NO_KEYS},
    {"POST", "/v2/optimizers/{name}/export", create_export, NULL, NO_KEYS},
    {"DELETE", "/v2/optimizers/{name}/export", release_export, NULL, NO_KEYS},

    {"POST", "/v2/sessions", post_session, &json_receiver, NO_KEYS},
    {"DELETE", "/v2/sessions/{name}", delete_session, NULL, NO_KEYS},
    {"GET", "/v2/usage", get_usage, NULL, NO_KEYS},
    {"GET", "/v2/requests", list_requests, NULL, NO_KEYS},
    {"DELETE", "/v2/requests/{name}", cancel_request, NULL, NO_KEYS},

    {"GET", "/v2", get_server},
    {"POST", "/v2/checkpoint", save_checkpoint, NULL, NO_KEYS},
    {"GET", "/v2/health/live", get_health, .audience = FOR_LIVENESS},
    {"GET", "/v2/health/ready", get_health, .audience = FOR_READINESS},
    {"GET", "/metrics", get_metrics, .audience = FOR_MONITORING},
    {"GET", "/openapi.json", get_openapi},
    {"GET", "/", get_page, .audience = FOR_BROWSERS},
    {"GET", "/page.js", get_page_script, .audience = FOR_BROWSERS},
    {"GET", "/page.css", get_page_style, .audience = FOR_BROWSERS},

    {"GET", "/v2/models/stats", get_model_statistics},
    {"GET", "/v2/models/{name}", get_model},
    {"POST", "/v2/check", check_program, &json_receiver, NO_KEYS},
    {"PUT", "/v2/models/{name}", put_model, &model_receiver,
     KEYS("format", "precision", "batching", "keep")},
    {"POST", "/v2/models/{name}/versions", publish_model, NULL, NO_KEYS},
    {"DELETE", "/v2/models/{name}", delete_model, NULL, NO_KEYS},
    {"GET", "/v2/models/{name}/program", get_model_program, NULL, NO_KEYS},
    {"GET", "/v2/models/{name}/ready", get_model_ready},
    {"GET", "/v2/models/{name}/config", get_model_config},
    {"GET", "/v2/models/{name}/stats", get_model_statistics},
    {"POST", "/v2/repository/index", list_models, &json_receiver},
    {"POST", "/v2/repository/models/{name}/load", load_model, &load_receiver},
    {"POST", "/v2/repository/models/{name}/unload", unload_model},
    {"GET", "/v2/ops", list_ops, NULL, NO_KEYS},
    {"GET", "/v2/ops/{name}", get_op, NULL, NO_KEYS},

    {"GET", "/v2/systemsharedmemory/status", get_regions},
    {"POST", "/v2/systemsharedmemory/unregister", unregister_regions},
    {"GET", "/v2/systemsharedmemory/region/{name}/status", get_regions},
    {"POST", "/v2/systemsharedmemory/region/{name}/register", register_region, &json_receiver},
    {"POST", "/v2/systemsharedmemory/region/{name}/unregister", unregister_regions},
    {"GET", "/v2/cudasharedmemory/status", get_regions},
    {"POST", "/v2/cudasharedmemory/unregister", unregister_regions},
    {"GET", "/v2/cudasharedmemory/region/{name}/status", get_regions},
    {"POST", "/v2/cudasharedmemory/region/{name}/register", register_region, &json_receiver},
    {"POST", "/v2/cudasharedmemory/region/{name}/unregister", unregister_regions},

    {"other", "other"},
};

size_t route_count(void) {
    return COUNT_OF(routes);
}

const Route *route_at(size_t index) {
    return &routes[index];
}

static bool matches(const char *pattern, const Path *path, const char **name) {
    *name = NULL;
    for (size_t i = 0; i < path->count; i++) {
        if (*pattern++ != '/') return false;
        const bool is_name = *pattern == NAME[0];
        const char *expected = is_name ? NAME : path->segments[i];
        const size_t length = strcspn(pattern, "/");
        if (strncmp(pattern, expected, length) != 0 || expected[length] != '\0') return false;
        if (is_name) *name = path->segments[i];
        pattern += length;
    }
    return *pattern == '\0';
}

// "/versions/V" may follow a model's name.
static Status take_model_version(Path *path, uint64_t *version) {
    const char **segments = path->segments;
    if (path->count < 5 || strcmp(segments[1], "models") != 0 ||
        strcmp(segments[3], "versions") != 0)
        return STATUS_OK;
    if (!version_parse(segments[4], version))
        return fail(STATUS_NOT_FOUND,
                    "unknown model version \"%.64s\": versions are numbers from 1", segments[4]);
    path->count -= 2;
    for (size_t i = 3; i < path->count; i++) segments[i] = segments[i + 2];
    return STATUS_OK;
}

static Status fail_unrouted(Exchange *exchange, const char *method, const Path *path) {
    NameList allowed = {0};
    const char *name = NULL;
    for (const Route *route = routes; route->respond; route++)
        if (matches(route->pattern, path, &name) && !strstr(allowed.text, route->method))
            name_list_add(&allowed, route->method);
    if (!allowed.text[0]) return fail(STATUS_NOT_FOUND, "no route has this path");
    reply_add_header(&exchange->reply, "Allow", "%s", allowed.text);
    return fail(STATUS_METHOD_NOT_ALLOWED, "this path takes %s, not %.16s", allowed.text, method);
}

Status route_find(Exchange *exchange, const char *method, Path *path) {
    TRY(take_model_version(path, &exchange->version));
    const char *wanted = strcmp(method, "HEAD") == 0 ? "GET" : method;
    for (const Route *route = routes; route->respond; route++) {
        if (strcmp(route->method, wanted) != 0 || !matches(route->pattern, path, &exchange->name))
            continue;
        exchange->route = route;
        return exchange->name ? name_check(exchange->name) : STATUS_OK;
    }
    return fail_unrouted(exchange, method, path);
}

// Shared memory regions and exports. Each handler serves two kinds, told apart by the route.
#include "daemon/engine/exports.h"
#include "daemon/engine/regions.h"
#include "daemon/http/routes.h"

#include <string.h>

static Status check_allowed(const Exchange *exchange) {
    return regions_check_allowed(request_may_share(exchange));
}

static RegionKind region_kind(const Exchange *exchange) {
    return strstr(exchange->route->pattern, "/cudasharedmemory/") ? REGION_CUDA : REGION_SYSTEM;
}

static ExportKind export_kind(const Exchange *exchange) {
    return strstr(exchange->route->pattern, "/optimizers/") ? EXPORT_OPTIMIZER : EXPORT_TENSOR;
}

Status get_regions(Exchange *exchange) {
    TRY(check_allowed(exchange));
    return regions_describe(exchange->tenant, region_kind(exchange), exchange->name,
                            reply_text(exchange));
}

Status register_region(Exchange *exchange) {
    TRY(check_allowed(exchange));
    TRY(request_parse_json(exchange));
    const char *key = json_string_value(json_member(exchange->document.root, "key"));
    const char *prefix = exchange->shm_prefix;
    if (key && !starts_with(key + strspn(key, "/"), prefix))
        return fail(STATUS_FORBIDDEN, "this tenant's keys must start with \"/%s\"", prefix);
    text_append_string(reply_text(exchange), "{}");
    return regions_register(exchange->tenant, region_kind(exchange), exchange->name,
                            &exchange->document);
}

Status unregister_regions(Exchange *exchange) {
    TRY(check_allowed(exchange));
    text_append_string(reply_text(exchange), "{}");
    return regions_unregister(exchange->tenant, region_kind(exchange), exchange->name);
}

Status create_export(Exchange *exchange) {
    TRY(check_allowed(exchange));
    return export_create(exchange->tenant, export_kind(exchange), exchange->name,
                         reply_text(exchange));
}

Status release_export(Exchange *exchange) {
    TRY(check_allowed(exchange));
    text_append_string(reply_text(exchange), "{}");
    return export_release(exchange->tenant, export_kind(exchange), exchange->name);
}

// Shared memory regions and exports. Each handler serves two kinds, told apart by the route.
#include "daemon/http/routes.h"
#include "daemon/service/exports.h"
#include "daemon/service/regions.h"
#include "protocol/base64.h"
#include "protocol/tensor_json.h"

#include <string.h>

static RegionKind region_kind(const Exchange *exchange) {
    return strstr(exchange->route->pattern, "/cudasharedmemory/") ? REGION_CUDA : REGION_SYSTEM;
}

static ExportKind export_kind(const Exchange *exchange) {
    return strstr(exchange->route->pattern, "/optimizers/") ? EXPORT_OPTIMIZER : EXPORT_TENSOR;
}

static void describe_region(Text *text, const char *name, const Region *region) {
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, name);
    if (region->kind == REGION_SYSTEM) {
        text_append_string(text, ",\"key\":");
        text_append_quoted(text, region->key);
        text_printf(text, ",\"offset\":%zu", region->file_offset);
    } else {
        text_printf(text, ",\"device_id\":%d", region->tenant->device->backend->device_id);
    }
    text_printf(text, ",\"byte_size\":%zu}", region->bytes);
}

static void describe_system(Text *text, const Slot *slot) {
    const Region *region = ((const RegionSlot *)slot)->region;
    if (region->kind == REGION_SYSTEM) describe_region(text, slot->name, region);
}

static void describe_cuda(Text *text, const Slot *slot) {
    const Region *region = ((const RegionSlot *)slot)->region;
    if (region->kind == REGION_CUDA) describe_region(text, slot->name, region);
}

Status get_regions(Exchange *exchange) {
    Tenant *tenant = exchange->context.tenant;
    const RegionKind kind = region_kind(exchange);
    TRY(regions_check_allowed(&exchange->context));
    if (!exchange->name)
        return reply_listing(exchange, &tenant->regions, "",
                             kind == REGION_CUDA ? describe_cuda : describe_system);
    Region *region = NULL;
    TRY(region_find(tenant, exchange->name, &region));
    const Status status = region->kind == kind ? STATUS_OK : fail_unknown_region(exchange->name);
    text_append_string(reply_text(exchange), "[");
    describe_region(reply_text(exchange), exchange->name, region);
    text_append_string(reply_text(exchange), "]");
    region_release(region);
    return status;
}

static Status read_count(const JsonDocument *document, const char *key, size_t *count) {
    const json_t *node = json_member(document->root, key);
    if (!node) return STATUS_OK;
    return status_about(json_document_scalar(document, node, DATATYPE_UINT64, count), "key", key);
}

static Status read_system_region(const Exchange *exchange, RegionSpec *spec) {
    static const char *const keys[] = {"key", "offset", "byte_size", "ttl", NULL};
    const JsonDocument *document = &exchange->document;
    TRY(json_check_keys(document->root, "key", keys));
    spec->key = json_string_value(json_member(document->root, "key"));
    if (!spec->key) return fail(STATUS_BAD_REQUEST, "\"key\" must name a shared memory object");
    if (!starts_with(spec->key + strspn(spec->key, "/"), exchange->shm_prefix))
        return fail(STATUS_FORBIDDEN, "this tenant's keys must start with \"/%s\"",
                    exchange->shm_prefix);
    return read_count(document, "offset", &spec->offset);
}

static Status read_cuda_region(const Exchange *exchange, RegionSpec *spec) {
    static const char *const keys[] = {"raw_handle", "device_id", "byte_size", "ttl", NULL};
    const JsonDocument *document = &exchange->document;
    const Backend *backend = exchange->context.tenant->device->backend;
    TRY(regions_check_gpu(exchange->context.tenant));
    TRY(json_check_keys(document->root, "key", keys));
    const json_t *encoded = json_member(json_member(document->root, "raw_handle"), "b64");
    if (!json_is_string(encoded) ||
        !base64_decode(json_string_value(encoded), &spec->handle, sizeof spec->handle))
        return fail(STATUS_BAD_REQUEST, "\"raw_handle\" must have a \"b64\" of %zu bytes in base64",
                    sizeof spec->handle);
    size_t device = (size_t)backend->device_id;
    TRY(read_count(document, "device_id", &device));
    if (device == (size_t)backend->device_id) return STATUS_OK;
    return fail(STATUS_BAD_REQUEST, "\"device_id\" is %zu, and the daemon runs on %s", device,
                backend->name);
}

Status register_region(Exchange *exchange) {
    const JsonDocument *document = &exchange->document;
    RegionSpec spec = {region_kind(exchange)};
    TRY(regions_check_allowed(&exchange->context));
    TRY(request_parse_json(exchange));
    if (!json_member(document->root, "byte_size"))
        return fail(STATUS_BAD_REQUEST, "\"byte_size\" is missing");
    TRY(read_count(document, "byte_size", &spec.bytes));
    TRY(read_count(document, "ttl", &spec.ttl_seconds));
    TRY((spec.kind == REGION_CUDA ? read_cuda_region : read_system_region)(exchange, &spec));
    text_append_string(reply_text(exchange), "{}");
    return regions_register(&exchange->context, exchange->name, &spec);
}

Status unregister_regions(Exchange *exchange) {
    TRY(regions_check_allowed(&exchange->context));
    text_append_string(reply_text(exchange), "{}");
    return regions_unregister(&exchange->context, region_kind(exchange), exchange->name);
}

static void describe_export(Text *text, ExportKind kind, Resident *const *tensors, size_t count) {
    const Buffer *block = tensors[0]->contents.buffer->block;
    text_append_string(text, "{\"raw_handle\":{\"b64\":\"");
    base64_append(text, block->handle, sizeof *block->handle);
    text_printf(text, "\"},\"device_id\":%d,", block->tenant->device->backend->device_id);
    if (kind == EXPORT_OPTIMIZER)
        text_printf(text, "\"byte_size\":%zu,\"tensors\":[{", block->bytes);
    for (size_t i = 0; i < count; i++) {
        const Contents *contents = &tensors[i]->contents;
        if (i > 0) text_append_string(text, "},{");
        tensor_json_describe(text, tensors[i]->slot.name, contents->datatype, &contents->shape);
        text_printf(text, ",\"offset\":%td,\"byte_size\":%zu", contents->buffer->data - block->data,
                    contents->buffer->bytes);
    }
    text_append_string(text, kind == EXPORT_OPTIMIZER ? "}]}" : "}");
}

Status create_export(Exchange *exchange) {
    TRY(regions_check_allowed(&exchange->context));
    return export_create(&exchange->context, export_kind(exchange), exchange->name,
                         (ExportView){reply_text(exchange), describe_export});
}

Status release_export(Exchange *exchange) {
    TRY(regions_check_allowed(&exchange->context));
    text_append_string(reply_text(exchange), "{}");
    return export_release(&exchange->context, export_kind(exchange), exchange->name);
}

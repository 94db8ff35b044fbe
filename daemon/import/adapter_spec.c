#include "daemon/import/adapter_spec.h"

#include "protocol/array.h"

#include <inttypes.h>

bool defines_adapter(const JsonDocument *document) {
    return json_object_get(document->root, "base") != NULL;
}

// It leaves the number alone if the key is missing.
static Status read_integer(const JsonDocument *document, const char *key, uint64_t lowest,
                           uint64_t highest, uint64_t *number) {
    const json_t *node = json_member(document->root, key);
    if (!node || (json_document_scalar(document, node, DATATYPE_UINT64, number) == STATUS_OK &&
                  *number >= lowest && *number <= highest))
        return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "\"%s\" must be a whole number from %" PRIu64 " to %" PRIu64,
                key, lowest, highest);
}

static Status read_alpha(const JsonDocument *document, double *alpha) {
    const json_t *node = json_member(document->root, "alpha");
    if (!node || (json_document_scalar(document, node, DATATYPE_FP64, alpha) == STATUS_OK &&
                  *alpha > 0 && *alpha <= MAX_ADAPTER_ALPHA))
        return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "\"alpha\" must be above 0, and at most %d",
                MAX_ADAPTER_ALPHA);
}

#define fail_no_targets()                                                                          \
    fail(STATUS_BAD_PARAMETER, "\"targets\" must list the names of one or more weights")

static Status read_targets(AdapterSpec *spec, JsonDocument *document) {
    json_t *node = json_member(document->root, "targets");
    if (!node) return STATUS_OK;
    const json_t *names = json_document_list(document, node);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!name) return fail_no_targets();
        TRY(ARRAY_APPEND(spec->targets, spec->target_count, name));
    }
    return spec->target_count > 0 ? STATUS_OK : fail_no_targets();
}

Status adapter_spec_import(AdapterSpec *spec, JsonDocument *document) {
    static const char *const keys[] = {"base",    "version", "rank", "alpha",
                                       "targets", "seed",    "keep", NULL};
    *spec = (AdapterSpec){json_string_value(json_member(document->root, "base")), NEWEST_VERSION,
                          .rank = USUAL_ADAPTER_RANK};
    TRY(json_check_keys(document->root, "key", keys));
    if (!spec->base) return fail(STATUS_BAD_PARAMETER, "\"base\" must name a model");
    TRY(status_about(name_check(spec->base), "key", "base"));
    TRY(read_integer(document, "version", 1, INT64_MAX, &spec->version));
    TRY(read_integer(document, "seed", 0, INT64_MAX, &spec->seed));
    TRY(read_integer(document, "keep", 1, MOST_KEPT, &spec->keep));
    TRY(read_integer(document, "rank", 1, MAX_ADAPTER_RANK, &spec->rank));
    spec->alpha = (double)spec->rank;
    TRY(read_alpha(document, &spec->alpha));
    return read_targets(spec, document);
}

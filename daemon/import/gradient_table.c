#include "daemon/import/gradient_table.h"

#include "daemon/command/inference.h"

static Status read_regions(GradientTable *table, JsonDocument *document, json_t *node, Pool *pool) {
    const json_t *names = node ? json_document_list(document, node) : NULL;
    if (!names) return fail(STATUS_BAD_PARAMETER, "\"regions\" must be a list of names");
    table->region_count = json_array_size(names);
    const size_t bytes = (table->region_count + 1) * sizeof *table->regions;
    TRY(meter_charge(document->limits.meter, bytes));
    table->regions = (const char **)pool_allocate(pool, bytes);
    if (!table->regions) return fail_out_of_host_memory();
    for (size_t i = 0; i < table->region_count; i++) {
        table->regions[i] = json_string_value(json_array_get(names, i));
        if (!table->regions[i])
            return fail(STATUS_BAD_PARAMETER, "\"regions\" must be a list of names");
    }
    return STATUS_OK;
}

static Status read_column(const JsonDocument *document, const json_t *node, Datatype datatype,
                          Pool *pool, void **values, size_t *count) {
    JsonSpan span = {0};
    if (!node || !json_document_span(document, node, &span))
        return fail(STATUS_BAD_PARAMETER, "it must be a list of integers");
    // Each number takes a digit and a comma at least.
    const size_t capacity = min_size((size_t)(span.end - span.start) / 2, MAX_REQUEST_TENSORS);
    const size_t bytes = (capacity + 1) * datatype_size(datatype);
    TRY(meter_charge(document->limits.meter, bytes));
    *values = pool_allocate(pool, bytes);
    if (!*values) return fail_out_of_host_memory();
    return json_document_numbers(document, node, datatype, *values, capacity, count);
}

Status gradient_table_import(GradientTable *table, JsonDocument *document, json_t *node,
                             Pool *pool) {
    static const char *const keys[] = {"regions", "indices", "offsets", NULL};
    if (!json_is_object(node))
        return fail(STATUS_BAD_PARAMETER,
                    "it must be an object with \"regions\", \"indices\" and \"offsets\"");
    TRY(json_check_keys(node, "key", keys));
    TRY(read_regions(table, document, json_member(node, "regions"), pool));
    void *indices = NULL;
    void *offsets = NULL;
    size_t offset_count = 0;
    TRY(status_about(read_column(document, json_member(node, "indices"), DATATYPE_INT64, pool,
                                 &indices, &table->count),
                     "key", "indices"));
    TRY(status_about(read_column(document, json_member(node, "offsets"), DATATYPE_UINT64, pool,
                                 &offsets, &offset_count),
                     "key", "offsets"));
    table->indices = indices;
    table->offsets = offsets;
    if (offset_count != table->count)
        return fail(STATUS_BAD_PARAMETER, "it has %zu \"indices\" and %zu \"offsets\"",
                    table->count, offset_count);
    for (size_t i = 0; i < table->count; i++)
        if (table->indices[i] < NO_GRADIENT || table->indices[i] >= (int64_t)table->region_count)
            return fail(STATUS_BAD_PARAMETER,
                        "index %zu is neither -1 nor a place among the %zu \"regions\"", i,
                        table->region_count);
    return STATUS_OK;
}

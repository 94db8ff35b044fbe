#include "daemon/job/results.h"

#include <stdlib.h>

Status results_open(Results *results, const Context *context, const Binding *binding) {
    *results = (Results){calloc(binding->returned_count + 1, sizeof(Result))};
    if (!results->items) return fail_out_of_host_memory();
    while (results->count < binding->returned_count) {
        const Returned *returned = &binding->returned[results->count];
        Result *result = &results->items[results->count++];
        result->returned = returned;
        if (returned->listed && returned->listed->shared.region)
            TRY(status_about(region_find_range(context, &returned->listed->shared, &result->region),
                             "output", returned->name));
    }
    return STATUS_OK;
}

void results_clear(Results *results) {
    for (Result *result = results->items; result < results->items + results->count; result++) {
        buffer_release(result->buffer);
        result->buffer = NULL;
        result->buffer_offset = 0;
        result->bytes = NULL;
    }
}

Status result_set_type(Result *result, const ValueType *type) {
    const Returned *returned = result->returned;
    result->type = *type;
    if (!result->region || type_bytes(type) <= returned->listed->shared.bytes) return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH,
                "output \"%s\" has %zu bytes, and its \"shared_memory_byte_size\" is %zu",
                returned->name, type_bytes(type), returned->listed->shared.bytes);
}

Status results_expect_staged(Results *results, size_t bytes) {
    if (!results->staged || bytes > results->staged_bytes) {
        free(results->staged);
        results->staged = malloc(max_size(bytes, 1));
        if (!results->staged) return fail_out_of_host_memory();
    }
    results->staged_bytes = bytes;
    for (Result *result = results->items; result < results->items + results->count; result++)
        if (!result->buffer) result->bytes = results->staged + result->staged_offset;
    return STATUS_OK;
}

Status results_deliver(const Results *results) {
    for (const Result *each = results->items; each < results->items + results->count; each++) {
        if (!each->region) continue;
        const Status status =
            region_write(each->region, each->returned->listed->shared.offset,
                         each->buffer ? each->buffer->data + each->buffer_offset : each->bytes,
                         type_bytes(&each->type), each->buffer);
        TRY(status_about(status, "output", each->returned->name));
    }
    return STATUS_OK;
}

void results_close(Results *results) {
    results_clear(results);
    for (size_t i = 0; i < results->count; i++) region_release(results->items[i].region);
    free(results->items);
    free(results->staged);
    *results = (Results){0};
}

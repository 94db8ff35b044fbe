#include "daemon/http/spool.h"

#include "kernels/host_pool.h"

// In steps, since a tree asks for each of its nodes.
static Status cover(Spool *spool, size_t bytes) {
    enum { STEP = 16 << 10 };
    if (bytes <= HOST_ALLOWANCE + spool->charged) return STATUS_OK;
    const size_t more = max_size(bytes - HOST_ALLOWANCE - spool->charged, STEP);
    TRY(tenant_charge_host(spool->tenant, more));
    spool->charged += more;
    return STATUS_OK;
}

static Status move_to_pooled(Text *text, size_t capacity) {
    Text pooled = {.data = host_pool_take(capacity), .capacity = capacity};
    if (!pooled.data) return fail_out_of_host_memory();
    *pooled.data = '\0';
    text_append(&pooled, text->data, text->size);
    host_pool_give(text->data);
    *text = pooled;
    return STATUS_OK;
}

Status spool_expect(Spool *spool, size_t size) {
    Text *text = &spool->text;
    const size_t grown = max_size(size + 1, 2 * text->capacity);
    const bool is_pooled =
        size >= text->capacity && grown > SMALLEST_POOLED && grown <= LARGEST_POOLED;
    // A pooled block is resident whole, and a fresh one only as far as it is written.
    spool->expected = max_size(spool->expected, is_pooled ? grown : size);
    TRY(cover(spool, spool->expected + spool->built));
    if (is_pooled) return move_to_pooled(text, grown);
    text_reserve(text, size - min_size(size, text->size));
    return text_status(text);
}

Status spool_append(Spool *spool, const void *bytes, size_t count) {
    TRY(spool_expect(spool, spool->text.size + count));
    text_append(&spool->text, bytes, count);
    return STATUS_OK;
}

static Status charge_built(void *context, size_t bytes) {
    Spool *spool = context;
    TRY(cover(spool, spool->expected + spool->built + bytes));
    spool->built += bytes;
    return STATUS_OK;
}

Meter spool_meter(Spool *spool) {
    return (Meter){charge_built, spool};
}

Status spool_parse_json(Spool *spool, JsonDocument *document) {
    return json_document_parse_within(document, spool->text.data, spool->text.size,
                                      JSON_REQUEST_LIMITS(spool_meter(spool)));
}

void spool_free(Spool *spool) {
    host_pool_give(spool->text.data);
    tenant_refund_host(spool->tenant, spool->charged);
    *spool = (Spool){spool->tenant};
}

Status spool_check_json_size(size_t size, size_t limit) {
    if (size <= limit) return STATUS_OK;
    return fail(STATUS_TOO_LARGE,
                "the JSON is over the limit of %zu bytes (--max-json); send large tensors as bytes",
                limit);
}

#include "daemon/store/spool.h"

Status spool_expect(Spool *spool, size_t size) {
    const size_t due = size - min_size(size, SPOOL_ALLOWANCE);
    if (due > spool->charged) {
        TRY(tenant_charge(spool->tenant, due - spool->charged));
        spool->charged = due;
    }
    text_reserve(&spool->text, size - min_size(size, spool->text.size));
    return text_status(&spool->text);
}

Status spool_append(Spool *spool, const void *bytes, size_t count) {
    TRY(spool_expect(spool, spool->text.size + count));
    text_append(&spool->text, bytes, count);
    return STATUS_OK;
}

void spool_free(Spool *spool) {
    if (spool->charged > 0) tenant_refund(spool->tenant, spool->charged);
    spool->charged = 0;
    text_free(&spool->text);
}

Status spool_check_json_size(size_t size, size_t limit) {
    if (size <= limit) return STATUS_OK;
    return fail(STATUS_TOO_LARGE,
                "the JSON is over the limit of %zu bytes (--max-json); send large tensors as bytes",
                limit);
}

#include "daemon/http/conditions.h"

#include "daemon/http/request.h"

#include <inttypes.h>
#include <stdio.h>

ETag etag_of(Version version) {
    ETag etag;
    snprintf(etag.text, sizeof etag.text, "\"%" PRIx64 "-%" PRIx64 "\"", version.epoch,
             version.number);
    return etag;
}

// If-Match does not accept a tag that is marked as weak.
static bool is_listed_strongly(Version version, const char *list) {
    const ETag etag = etag_of(version);
    for (const char *at = strstr(list, etag.text); at; at = strstr(at + 1, etag.text))
        if (at == list || at[-1] != '/') return true;
    return strcmp(list, "*") == 0;
}

bool is_not_modified(const Exchange *exchange, Version version) {
    const char *list = request_header(exchange, "If-None-Match");
    return list && (strcmp(list, "*") == 0 || strstr(list, etag_of(version).text));
}

static Status check_if_match(const void *exchange, const char *name, const Version *version) {
    const char *list = request_header(exchange, "If-Match");
    if (!list || (version && is_listed_strongly(*version, list))) return STATUS_OK;
    return fail(STATUS_PRECONDITION_FAILED, "tensor \"%s\" %s, so If-Match fails", name,
                version ? "has changed" : "does not exist");
}

static Status check_both(const void *exchange, const char *name, const Version *version) {
    TRY(check_if_match(exchange, name, version));
    if (!version || !is_not_modified(exchange, *version)) return STATUS_OK;
    return fail(STATUS_PRECONDITION_FAILED, "tensor \"%s\" exists, so If-None-Match fails", name);
}

Condition write_condition(const Exchange *exchange) {
    return (Condition){check_both, exchange};
}

Condition read_condition(const Exchange *exchange) {
    return (Condition){check_if_match, exchange};
}

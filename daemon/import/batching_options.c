#include "daemon/import/batching_options.h"

#include "daemon/import/parameters.h"

static const Parameter most_rows = INTEGER_PARAMETER("max_batch_size", 256, 1, 4096);
static const Parameter delay = INTEGER_PARAMETER("max_queue_delay_microseconds", 0, 0, 60e6);

static Status read_key(const Parameter *key, const JsonDocument *document, const json_t *owner,
                       double *value) {
    const json_t *node = json_member(owner, key->name);
    *value = key->fallback;
    return node ? parameter_read(key, "key", document, node, value) : STATUS_OK;
}

Status batching_options_read(BatchingOptions *options, const JsonDocument *document) {
    const char *const keys[] = {delay.name, NULL};
    json_t *batching = json_member(document->root, "dynamic_batching");
    if (!batching)
        return json_member(document->root, most_rows.name)
                   ? fail(STATUS_BAD_REQUEST, "\"max_batch_size\" needs \"dynamic_batching\"")
                   : STATUS_OK;
    if (!json_is_object(batching))
        return fail(STATUS_BAD_REQUEST, "\"dynamic_batching\" must be an object, such as {}");
    double rows = 0;
    double microseconds = 0;
    TRY(json_check_keys(batching, "key", keys));
    TRY(read_key(&most_rows, document, document->root, &rows));
    TRY(read_key(&delay, document, batching, &microseconds));
    *options = (BatchingOptions){(size_t)rows, (int64_t)microseconds};
    return STATUS_OK;
}

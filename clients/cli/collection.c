#include "clients/cli/collection.h"

#include "clients/cli/output_file.h"
#include "protocol/element.h"
#include "protocol/safetensors.h"

#include <string.h>

static Status fail_reply(Invocation *invocation) {
    invocation->failure = TENSORD_BAD_REPLY;
    return fail(STATUS_BAD_DATA, "the reply is not the safetensors file that was asked for");
}

static Status strip_names(Invocation *invocation, const char *prefix, json_t *header,
                          json_t *stripped) {
    size_t count = 0;
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(header, name, entry) {
        const bool is_tensor = strcmp(name, SAFETENSORS_METADATA) != 0;
        if (is_tensor && !starts_with(name, prefix)) return fail_reply(invocation);
        const char *key = is_tensor ? name + strlen(prefix) : name;
        if (is_tensor && strcmp(key, SAFETENSORS_METADATA) == 0)
            return fail(STATUS_BAD_NAME, "\"%s\" would get a name that safetensors reserves", name);
        if (json_object_set_nocheck(stripped, key, entry) != 0) return fail_out_of_host_memory();
        count += is_tensor;
    }
    if (count > 0) return STATUS_OK;
    // A mistyped prefix must not replace a good file with an empty one.
    invocation->failure = TENSORD_REFUSED;
    return fail(STATUS_NOT_FOUND, "no tensor's name starts with \"%s\"", prefix);
}

static Status write_with_header(const char *path, const json_t *header, Piece data) {
    char *text = json_dumps(header, JSON_COMPACT);
    if (!text) return fail_out_of_host_memory();
    const size_t size = strlen(text);
    const uint64_t length = round_up(size, MAX_ELEMENT_SIZE);
    char padding[MAX_ELEMENT_SIZE];
    memset(padding, ' ', sizeof padding);
    const Piece pieces[] = {{&length, sizeof length}, {text, size}, {padding, length - size}, data};
    const Status status = write_file(path, pieces, COUNT_OF(pieces));
    free(text);
    return status;
}

static Status write_stripped(Invocation *invocation, const char *prefix,
                             const TensordReply *reply) {
    size_t start = 0;
    if (reply->size < SAFETENSORS_PREFIX_SIZE ||
        safetensors_header_size(reply->body, &start) != STATUS_OK || start > reply->size)
        return fail_reply(invocation);
    json_t *header = json_loadb(reply->body + SAFETENSORS_PREFIX_SIZE,
                                start - SAFETENSORS_PREFIX_SIZE, JSON_ALLOW_NUL, NULL);
    json_t *stripped = json_object();
    Status status = json_is_object(header) ? strip_names(invocation, prefix, header, stripped)
                                           : fail_reply(invocation);
    if (status == STATUS_OK)
        status = write_with_header(invocation->output, stripped,
                                   (Piece){reply->body + start, reply->size - start});
    json_decref(stripped);
    json_decref(header);
    return status;
}

Status download_collection(Invocation *invocation) {
    const char *prefix = invocation->prefix ? invocation->prefix : "";
    const char *query[] = {"format", "safetensors", "prefix", prefix, NULL};
    const TensordRequest request = {"GET", "/v2/tensors", .query = query};
    TensordReply *reply = NULL;
    TRY(checked(invocation, tensord_request(invocation->client, &request, &reply)));
    const Status status = write_stripped(invocation, prefix, reply);
    tensord_free(reply);
    return status;
}

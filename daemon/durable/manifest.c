#include "daemon/durable/manifest.h"

#include "daemon/durable/directory.h"
#include "protocol/json_memory.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#define FIRST_LINE "{\"tensord_state_format\":%d,\"xxh3\":\"%016" PRIx64 "\"}\n"

void manifest_begin(Text *text) {
    text_printf(text, FIRST_LINE, STATE_FORMAT, (uint64_t)0);
}

void manifest_end(Text *text) {
    text_append_string(text, "\n");
    if (text->failed) return;
    const size_t start = strcspn(text->data, "\n") + 1;
    const uint64_t checksum = XXH3_64bits(text->data + start, text->size - start);
    char line[80];
    snprintf(line, sizeof line, FIRST_LINE, STATE_FORMAT, checksum);
    memcpy(text->data, line, start);
}

static Status parse(const Text *text, Manifest *manifest) {
    const size_t length = strcspn(text->data, "\n");
    json_t *first = json_loadb(text->data, length, 0, NULL);
    const json_int_t format = json_integer_value(json_object_get(first, "tensord_state_format"));
    const uint64_t checksum = manifest_word(json_object_get(first, "xxh3"));
    json_decref(first);
    if (format > STATE_FORMAT)
        return fail(STATUS_UNSUPPORTED,
                    "it has format %lld, from a newer tensord; this one reads up to %d", format,
                    STATE_FORMAT);
    const char *state = text->data + length + 1;
    const size_t size = text->size - length - 1;
    if (format < 1 || length == text->size || XXH3_64bits(state, size) != checksum)
        return fail_damaged("its checksum is wrong");
    json_t *root = NULL;
    TRY(json_parse(state, size, 0, (Meter){0}, &root, NULL));
    // Only format 2 has a log, so a damaged version cannot pass for the other.
    if (!json_is_array(json_object_get(root, "tenants")) ||
        json_is_integer(json_object_get(root, "log")) != (format > 1)) {
        json_decref(root);
        return fail_damaged("it is malformed");
    }
    *manifest = (Manifest){(int)format, checksum, root};
    return STATUS_OK;
}

Status manifest_read(int directory, const char *name, Manifest *manifest) {
    Text text = {0};
    Status status = file_read_whole(directory, name, &text);
    if (status == STATUS_OK) status = parse(&text, manifest);
    text_free(&text);
    return status_about(status, "file", name);
}

void manifest_print_word(Text *text, uint64_t word) {
    text_printf(text, "\"%016" PRIx64 "\"", word);
}

uint64_t manifest_word(const json_t *node) {
    return json_is_string(node) ? strtoull(json_string_value(node), NULL, 16) : 0;
}

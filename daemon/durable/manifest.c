#include "daemon/durable/manifest.h"

#include "daemon/durable/directory.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#define FIRST_LINE "{\"tensord_state_format\":%d,\"xxh3\":\"%016" PRIx64 "\"}\n"

void manifest_begin(Text *text) {
    text_printf(text, FIRST_LINE, STATE_FORMAT, (uint64_t)0);
}

uint64_t manifest_end(Text *text) {
    text_append_string(text, "\n");
    if (text->failed) return 0;
    const size_t start = strcspn(text->data, "\n") + 1;
    const uint64_t checksum = XXH3_64bits(text->data + start, text->size - start);
    char line[80];
    snprintf(line, sizeof line, FIRST_LINE, STATE_FORMAT, checksum);
    memcpy(text->data, line, start);
    return checksum;
}

Status manifest_check(const Text *text, const char **state, uint64_t *checksum) {
    const size_t length = strcspn(text->data, "\n");
    json_t *first = json_loadb(text->data, length, 0, NULL);
    const json_int_t format = json_integer_value(json_object_get(first, "tensord_state_format"));
    *checksum = manifest_word(json_object_get(first, "xxh3"));
    json_decref(first);
    if (format > STATE_FORMAT)
        return fail(STATUS_UNSUPPORTED,
                    "it has format %lld, from a newer tensord; this one reads up to %d", format,
                    STATE_FORMAT);
    *state = text->data + length + 1;
    if (format < 1 || length == text->size ||
        XXH3_64bits(*state, text->size - length - 1) != *checksum)
        return fail(STATUS_BAD_DATA, "it is damaged: its checksum is wrong");
    return STATUS_OK;
}

void manifest_print_word(Text *text, uint64_t word) {
    text_printf(text, "\"%016" PRIx64 "\"", word);
}

uint64_t manifest_word(const json_t *node) {
    return json_is_string(node) ? strtoull(json_string_value(node), NULL, 16) : 0;
}

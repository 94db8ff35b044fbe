#include "tests/api/bulk.h"

#include "protocol/safetensors.h"
#include "tests/api/api.h"

void append_numbered(Text *text, const char *pattern, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (i > 0) text_append_string(text, ",");
        for (const char *at = pattern;; at++) {
            const size_t length = strcspn(at, "#");
            text_append(text, at, length);
            at += length;
            if (*at == '\0') break;
            text_printf(text, "%zu", i);
        }
    }
}

void pad(Text *text, char character, size_t size) {
    assert_true(text->size <= size);
    char *room = text_reserve(text, size - text->size);
    if (!room) fail_test("out of memory");
    memset(room, character, size - text->size);
    text_commit(text, size - text->size);
}

Text zeros_file(const char *prefix, size_t count, size_t length) {
    const Shape shape = {.rank = 1, .dims = {length}};
    char *own_prefix = strdup(prefix); // it may be one of format()'s strings
    Text file = {0};
    SafetensorsWriter writer = safetensors_begin(&file, NULL);
    for (size_t i = 0; i < count; i++)
        safetensors_add(&writer, format("%s%zu", own_prefix, i), DATATYPE_FP32, &shape);
    assert_ok(safetensors_end(&writer));
    pad(&file, '\0', file.size + writer.data_bytes);
    free(own_prefix);
    return file;
}

void put_zeros(const char *prefix, size_t count, size_t length) {
    Text file = zeros_file(prefix, count, length);
    expect("POST /v2/tensors", .bytes = file.data, .size = file.size);
    text_free(&file);
}

void allow_many_locks(void) {
    const char *options = getenv("TSAN_OPTIONS");
    setenv("TSAN_OPTIONS", format("%s detect_deadlocks=0", options ? options : ""), 1);
}

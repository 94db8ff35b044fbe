#include "protocol/text.h"

#include "protocol/name.h"
#include "protocol/util.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 256 };

char *text_reserve(Text *text, size_t extra) {
    if (text->failed) return NULL;
    if (extra >= text->capacity - text->size) {
        const size_t capacity =
            max_size(text->size + extra + 1, max_size(2 * text->capacity, FIRST_CAPACITY));
        text->was_refused = meter_charge(text->meter, capacity - text->capacity) != STATUS_OK;
        char *data = text->was_refused ? NULL : realloc(text->data, capacity);
        if (!data) {
            text->failed = true;
            return NULL;
        }
        // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the capacity is above the size
        data[text->size] = '\0';
        text->data = data;
        text->capacity = capacity;
    }
    return text->data + text->size;
}

void text_commit(Text *text, size_t count) {
    text->size += count;
    text->data[text->size] = '\0';
}

void text_append(Text *text, const void *bytes, size_t count) {
    char *room = text_reserve(text, count);
    if (!room || count == 0) return;
    memcpy(room, bytes, count);
    text_commit(text, count);
}

void text_append_string(Text *text, const char *string) {
    text_append(text, string, strlen(string));
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *room = text_reserve(text, length);
    if (!room) return;
    va_start(arguments, format);
    vsnprintf(room, length + 1, format, arguments);
    va_end(arguments);
    text_commit(text, length);
}

// The bytes at the start that JSON takes as they are, and that do nothing to a terminal.
static size_t plain_length(const char *string) {
    const char *at = string;
    for (size_t length = 0;; at += length) {
        const unsigned char byte = (unsigned char)*at;
        length = byte < 0x80 ? 1 : utf8_character_length(at);
        if (length == 0 || byte < 0x20 || byte == 0x7F || byte == '"' || byte == '\\' ||
            (length > 1 && utf8_is_control(at)))
            return (size_t)(at - string);
    }
}

void text_append_quoted(Text *text, const char *string) {
    text_append(text, "\"", 1);
    for (const char *at = string;; at++) {
        const size_t plain = plain_length(at);
        if (plain > 0) text_append(text, at, plain);
        at += plain;
        if (*at == '\0') break;
        if (*at == '"' || *at == '\\')
            text_append(text, (char[]){'\\', *at}, 2);
        else if ((unsigned char)*at < 0x80)
            text_printf(text, "\\u%04x", (unsigned)*at);
        else if (utf8_character_length(at) > 0) // U+0080 to U+009F are their own second byte
            text_printf(text, "\\u%04x", (unsigned char)*++at);
        else
            text_append_string(text, "\\ufffd");
    }
    text_append(text, "\"", 1);
}

void text_separate(Text *text) {
    if (text->failed) return;
    const char last = text->data[text->size - 1];
    if (last != '[' && last != '{') text_append_string(text, ",");
}

Status text_status(const Text *text) {
    if (text->was_refused)
        return fail(STATUS_OUT_OF_MEMORY,
                    "there is no room for more text within the limit on host memory");
    return text->failed ? fail_out_of_host_memory() : STATUS_OK;
}

void text_free(Text *text) {
    free(text->data);
    *text = (Text){0};
}

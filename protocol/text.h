// A growing, NUL-terminated byte string. Zero is a valid empty one. Running out of memory is
// sticky, so a writer appends freely and checks text_status() once.
#pragma once

#include "protocol/meter.h"

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
    bool was_refused; // by the meter, and so failed
    Meter meter;      // for its growth, until it is freed
} Text;

// Makes room for `extra` more bytes and returns where they go, or NULL.
char *text_reserve(Text *text, size_t extra);
// Keeps `count` bytes written after text_reserve().
void text_commit(Text *text, size_t count);

void text_append(Text *text, const void *bytes, size_t count);
void text_append_string(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2);
// Appends a quoted JSON string. Bytes that are not UTF-8 become U+FFFD.
void text_append_quoted(Text *text, const char *string);

// Before an element of a JSON array or object: a comma, unless that has just begun.
void text_separate(Text *text);

Status text_status(const Text *text);
void text_free(Text *text);

static inline bool starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

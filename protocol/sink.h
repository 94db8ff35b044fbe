#pragma once

#include "protocol/status.h"
#include "protocol/text.h"

#include <string.h>

// Where a decoder sends a tensor's bytes, in order and in pieces of any size.
typedef struct {
    Status (*write)(void *context, const void *bytes, size_t count);
    void *context;
} Sink;

static inline Status sink_write_to_memory(void *cursor, const void *bytes, size_t count) {
    char **at = (char **)cursor;
    memcpy(*at, bytes, count);
    *at += count;
    return STATUS_OK;
}

// Writes at `*cursor`, and moves it on.
static inline Sink sink_to_memory(char **cursor) {
    return (Sink){sink_write_to_memory, (void *)cursor};
}

static inline Status sink_write_to_text(void *text, const void *bytes, size_t count) {
    text_append((Text *)text, (const char *)bytes, count);
    return text_status((Text *)text);
}

static inline Sink sink_to_text(Text *text) {
    return (Sink){sink_write_to_text, text};
}

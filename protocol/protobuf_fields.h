// The fields of a protocol buffer, where they lie. protobuf-c copies all that it reads, and does
// not say why it fails, so the outer messages of a large file are walked with this.
#pragma once

#include "protocol/text.h"

#include <stdint.h>

typedef struct {
    const char *data;
    size_t size;
} Bytes;

typedef struct {
    uint32_t number;
    bool is_delimited; // a message, a string or a packed list
    Bytes contents;    // if so
    uint64_t integer;  // if it is one of variable length
    Bytes whole;       // with its tag
} ProtobufField;

// Takes the first field off `*rest`.
Status protobuf_take(Bytes *rest, ProtobufField *field);
// The same, for a loop: false at the end, and at a field that is damaged.
bool protobuf_next(Bytes *rest, ProtobufField *field);
// Whether a message consists of whole fields. It does not look into them.
Status protobuf_check(Bytes message);
// The contents of the last delimited field of that number. `data` is NULL if there is none.
Bytes protobuf_find(Bytes message, uint32_t number);
size_t protobuf_count(Bytes message, uint32_t number);

static inline bool protobuf_is(const ProtobufField *field, uint32_t number) {
    return field->is_delimited && field->number == number;
}

static inline bool bytes_are(Bytes bytes, const char *string) {
    return bytes.size == strlen(string) &&
           (bytes.size == 0 || memcmp(bytes.data, string, bytes.size) == 0);
}

void protobuf_append_integer(Text *text, uint32_t number, int64_t value);
void protobuf_append_bytes(Text *text, uint32_t number, const void *bytes, size_t size);
// What comes before the contents of a delimited field.
void protobuf_append_head(Text *text, uint32_t number, size_t size);
size_t protobuf_head_size(uint32_t number, size_t size);
// Makes all that was appended since `start` the contents of one field.
void protobuf_wrap(Text *text, size_t start, uint32_t number);

#include "protocol/protobuf_fields.h"

#include <inttypes.h>

enum { VARINT = 0, FIXED_64 = 1, DELIMITED = 2, FIXED_32 = 5 }; // the low bits of a tag
enum { TYPE_BITS = 3, MAX_VARINT_BYTES = 10 };

static Status take_varint(Bytes *rest, uint64_t *value) {
    *value = 0;
    for (int i = 0; i < MAX_VARINT_BYTES; i++) {
        if (rest->size == 0) return fail(STATUS_BAD_DATA, "it is cut off within a number");
        const unsigned char byte = (unsigned char)*rest->data++;
        rest->size--;
        *value |= (uint64_t)(byte & 0x7F) << (7 * i);
        if (byte < 0x80) return STATUS_OK;
    }
    return fail(STATUS_BAD_DATA, "it is not a protocol buffer: a number has no end");
}

static Status take_size(Bytes *rest, uint64_t tag, uint64_t *size, uint64_t *integer) {
    const bool has_number = tag >> TYPE_BITS > 0 && tag <= UINT32_MAX;
    switch (has_number ? (int)(tag % (1 << TYPE_BITS)) : -1) {
    case VARINT: return take_varint(rest, integer);
    case DELIMITED: return take_varint(rest, size);
    case FIXED_64: *size = 8; return STATUS_OK;
    case FIXED_32: *size = 4; return STATUS_OK;
    default: return fail(STATUS_BAD_DATA, "it is not a protocol buffer: a field has a bad tag");
    }
}

Status protobuf_take(Bytes *rest, ProtobufField *field) {
    const char *start = rest->data;
    uint64_t tag = 0;
    uint64_t size = 0;
    uint64_t integer = 0;
    TRY(take_varint(rest, &tag));
    TRY(take_size(rest, tag, &size, &integer));
    if (size > rest->size)
        return fail(STATUS_BAD_DATA, "it is cut off: a field of %" PRIu64 " bytes ends after %zu",
                    size, rest->size);
    const char *end = rest->data + size;
    *field = (ProtobufField){(uint32_t)(tag >> TYPE_BITS),
                             tag % (1 << TYPE_BITS) == DELIMITED,
                             {rest->data, size},
                             integer,
                             {start, (size_t)(end - start)}};
    *rest = (Bytes){end, rest->size - size};
    return STATUS_OK;
}

bool protobuf_next(Bytes *rest, ProtobufField *field) {
    return rest->size > 0 && protobuf_take(rest, field) == STATUS_OK;
}

Status protobuf_check(Bytes message) {
    for (ProtobufField field; message.size > 0;) TRY(protobuf_take(&message, &field));
    return STATUS_OK;
}

Bytes protobuf_find(Bytes message, uint32_t number) {
    Bytes found = {0};
    for (ProtobufField field; protobuf_next(&message, &field);)
        if (protobuf_is(&field, number)) found = field.contents;
    return found;
}

size_t protobuf_count(Bytes message, uint32_t number) {
    size_t count = 0;
    for (ProtobufField field; protobuf_next(&message, &field);)
        count += protobuf_is(&field, number);
    return count;
}

static size_t write_varint(char *to, uint64_t value) {
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) to[size++] = (char)(value | 0x80);
    to[size] = (char)value;
    return size + 1;
}

typedef struct {
    char bytes[2 * MAX_VARINT_BYTES];
    size_t size;
} Head;

static Head head_of_field(uint32_t number, unsigned type, uint64_t value) {
    Head head = {0};
    head.size = write_varint(head.bytes, (uint64_t)number << TYPE_BITS | type);
    head.size += write_varint(head.bytes + head.size, value);
    return head;
}

void protobuf_append_integer(Text *text, uint32_t number, int64_t value) {
    const Head head = head_of_field(number, VARINT, (uint64_t)value);
    text_append(text, head.bytes, head.size);
}

void protobuf_append_head(Text *text, uint32_t number, size_t size) {
    const Head head = head_of_field(number, DELIMITED, size);
    text_append(text, head.bytes, head.size);
}

size_t protobuf_head_size(uint32_t number, size_t size) {
    return head_of_field(number, DELIMITED, size).size;
}

void protobuf_append_bytes(Text *text, uint32_t number, const void *bytes, size_t size) {
    protobuf_append_head(text, number, size);
    text_append(text, bytes, size);
}

void protobuf_wrap(Text *text, size_t start, uint32_t number) {
    const size_t size = text->size - start;
    const Head head = head_of_field(number, DELIMITED, size);
    if (!text_reserve(text, head.size)) return;
    memmove(text->data + start + head.size, text->data + start, size);
    memcpy(text->data + start, head.bytes, head.size);
    text_commit(text, head.size);
}

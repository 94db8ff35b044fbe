#include "protocol/onnx_reader.h"

#include "protocol/name.h"

#include <stdalign.h>
#include <stdlib.h>

enum { BLOCK_BYTES = 8 << 10, MALLOC_OVERHEAD = 16 };

struct OnnxBlock {
    OnnxBlock *next;
    size_t capacity;
    size_t used;
    char memory[];
};

// An allocation for protobuf-c, which does not say how much it frees.
typedef struct {
    size_t bytes;
    alignas(max_align_t) char memory[];
} Scratch;

static void *allocate_scratch(void *context, size_t size) {
    OnnxReader *reader = context;
    const size_t bytes = sizeof(Scratch) + size + MALLOC_OVERHEAD;
    if (reader->scratch_bytes + bytes > reader->scratch_charged) {
        const size_t more = reader->scratch_bytes + bytes - reader->scratch_charged + BLOCK_BYTES;
        if (reader->scratch_status == STATUS_OK)
            reader->scratch_status = meter_charge(reader->meter, more);
        if (reader->scratch_status != STATUS_OK) return NULL;
        reader->scratch_charged += more;
    }
    Scratch *scratch = malloc(sizeof *scratch + size);
    if (!scratch) {
        reader->scratch_status = fail_out_of_host_memory();
        return NULL;
    }
    scratch->bytes = bytes;
    reader->scratch_bytes += bytes;
    return scratch->memory;
}

static void free_scratch(void *context, void *memory) {
    OnnxReader *reader = context;
    Scratch *scratch = (Scratch *)memory - 1;
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the header lies before the memory
    reader->scratch_bytes -= scratch->bytes;
    free(scratch);
}

Status onnx_reader_create(Meter meter, OnnxReader **reader) {
    TRY(meter_charge(meter, sizeof **reader));
    *reader = malloc(sizeof **reader);
    if (!*reader) return fail_out_of_host_memory();
    **reader = (OnnxReader){.meter = meter, .scratch = {allocate_scratch, free_scratch, *reader}};
    return STATUS_OK;
}

void onnx_free(OnnxFile *file) {
    if (!file) return;
    OnnxReader *reader = (OnnxReader *)file;
    for (OnnxBlock *block = reader->blocks, *next = NULL; block; block = next) {
        next = block->next;
        free(block);
    }
    free(reader);
}

Status onnx_allocate(OnnxReader *reader, size_t bytes, void **memory) {
    bytes = round_up(bytes, MAX_ELEMENT_SIZE);
    OnnxBlock *block = reader->blocks;
    if (!block || bytes > block->capacity - block->used) {
        const size_t capacity = max_size(bytes, BLOCK_BYTES);
        TRY(meter_charge(reader->meter, sizeof *block + capacity + MALLOC_OVERHEAD));
        block = calloc(1, sizeof *block + capacity);
        if (!block) return fail_out_of_host_memory();
        *block = (OnnxBlock){reader->blocks, capacity};
        reader->blocks = block;
    }
    *memory = block->memory + block->used;
    block->used += bytes;
    return STATUS_OK;
}

Status onnx_keep(OnnxReader *reader, const void *bytes, size_t size, const void **copy) {
    static const int64_t nothing;
    *copy = &nothing;
    if (size == 0) return STATUS_OK;
    void *memory = NULL;
    TRY(onnx_allocate(reader, size + 1, &memory));
    *copy = memcpy(memory, bytes, size);
    return STATUS_OK;
}

bool onnx_is_text(const char *terminated, size_t size) {
    size_t at = 0;
    for (size_t length = 1; terminated[at] != '\0' && length > 0; at += length)
        length = utf8_character_length(terminated + at);
    return at == size;
}

Status onnx_keep_name(OnnxReader *reader, ProtobufCBinaryData name, const char **copy) {
    const void *kept = NULL;
    TRY(onnx_keep(reader, name.data, name.len, &kept));
    if (!onnx_is_text(kept, name.len))
        return fail(STATUS_BAD_DATA, "it has a name that is not UTF-8 text");
    *copy = kept;
    return STATUS_OK;
}

static Status decode_whole(OnnxReader *reader, const ProtobufCMessageDescriptor *type, Bytes bytes,
                           OnnxRead *read, void *result) {
    ProtobufCMessage *message =
        protobuf_c_message_unpack(type, &reader->scratch, bytes.size, (const uint8_t *)bytes.data);
    if (!message) {
        TRY(reader->scratch_status);
        return fail(STATUS_BAD_DATA, "it is damaged: its bytes are no %s message",
                    type->short_name);
    }
    const Status status = read(reader, message, result);
    protobuf_c_message_free_unpacked(message, &reader->scratch);
    return status;
}

// Returns the size of the other fields, and copies them unless `to` is NULL.
static size_t copy_without(Bytes message, uint32_t omitted, char *to) {
    size_t size = 0;
    for (ProtobufField field; protobuf_next(&message, &field);) {
        if (protobuf_is(&field, omitted)) continue;
        if (to) memcpy(to + size, field.whole.data, field.whole.size);
        size += field.whole.size;
    }
    return size;
}

Status onnx_decode(OnnxReader *reader, const ProtobufCMessageDescriptor *type, Bytes bytes,
                   uint32_t omitted, OnnxRead *read, void *result) {
    TRY(protobuf_check(bytes));
    const size_t size = omitted ? copy_without(bytes, omitted, NULL) : bytes.size;
    if (size == bytes.size) return decode_whole(reader, type, bytes, read, result);
    char *rest = allocate_scratch(reader, size);
    if (!rest) return reader->scratch_status;
    copy_without(bytes, omitted, rest);
    const Status status = decode_whole(reader, type, (Bytes){rest, size}, read, result);
    free_scratch(reader, rest);
    return status;
}

// What the parts of onnx_read() share: its memory, and the decoding of one message.
#pragma once

#include "protocol/onnx.h"
#include "protocol/onnx_schema.pb-c.h"
#include "protocol/protobuf_fields.h"

typedef struct OnnxBlock OnnxBlock;

typedef struct {
    OnnxFile file; // comes first, so that one pointer stands for both
    Bytes model;
    bool is_skeleton;
    OnnxBlob *external; // sorted by name
    size_t external_count;

    Meter meter;
    OnnxBlock *blocks;
    // Decoded messages are freed one by one, so the meter is only asked for more than before.
    ProtobufCAllocator scratch;
    size_t scratch_bytes;
    size_t scratch_charged;
    Status scratch_status;
} OnnxReader;

// onnx_free() ends it.
Status onnx_reader_create(Meter meter, OnnxReader **reader);

// Zeroed memory, which lasts as long as the file.
Status onnx_allocate(OnnxReader *reader, size_t bytes, void **memory);
#define ONNX_ALLOCATE(reader, items, count)                                                        \
    __extension__({                                                                                \
        void *allocated = NULL;                                                                    \
        const Status granted = onnx_allocate(reader, (count) * sizeof *(items), &allocated);       \
        (items) = (__typeof__(items))allocated;                                                    \
        granted;                                                                                   \
    })
// It adds a NUL.
Status onnx_keep(OnnxReader *reader, const void *bytes, size_t size, const void **copy);
// The same, for what must be UTF-8 without a NUL.
Status onnx_keep_name(OnnxReader *reader, ProtobufCBinaryData name, const char **copy);
bool onnx_is_text(const char *terminated, size_t size);

// Decodes the message, less the field `omitted` unless that is 0, and hands it to `read`.
typedef Status OnnxRead(OnnxReader *reader, const void *message, void *result);
Status onnx_decode(OnnxReader *reader, const ProtobufCMessageDescriptor *type, Bytes bytes,
                   uint32_t omitted, OnnxRead *read, void *result);

// An initializer's data is borrowed from `bytes`, and an attribute's is copied.
Status onnx_read_tensor(OnnxReader *reader, Bytes bytes, bool is_initializer, OnnxTensor *tensor);
// Sets their `alias` and `is_buffer`, once the nodes have been read.
Status onnx_trace_initializers(OnnxReader *reader, OnnxTensor *tensors);
Status onnx_index_external(OnnxReader *reader, const OnnxSource *source);
Status onnx_read_node(OnnxReader *reader, Bytes bytes, OnnxNode *node);
Status onnx_read_port(OnnxReader *reader, Bytes bytes, OnnxPort *port);

static inline Bytes bytes_of(ProtobufCBinaryData field) {
    return (Bytes){(const char *)field.data, field.len};
}

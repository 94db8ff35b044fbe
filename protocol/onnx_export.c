#include "protocol/onnx_export.h"

#include "protocol/onnx_fields.h"
#include "protocol/protobuf_fields.h"

static void write_weight(Text *text, const ProtobufField *tensor, OnnxGap *gap) {
    const size_t data = protobuf_head_size(TENSOR_RAW_DATA, gap->bytes) + gap->bytes;
    protobuf_append_head(text, GRAPH_INITIALIZER, tensor->contents.size + data);
    text_append(text, tensor->contents.data, tensor->contents.size);
    protobuf_append_head(text, TENSOR_RAW_DATA, gap->bytes);
    gap->position = text->size;
}

static Status write_graph(Text *text, Bytes rest, OnnxGap *gaps, size_t count) {
    Text graph = {.meter = text->meter};
    size_t filled = 0;
    size_t gap_bytes = 0;
    size_t initializer = 0;
    for (ProtobufField field; protobuf_next(&rest, &field);) {
        const bool is_initializer = protobuf_is(&field, GRAPH_INITIALIZER);
        if (is_initializer && filled < count && gaps[filled].initializer == initializer) {
            gap_bytes += gaps[filled].bytes;
            write_weight(&graph, &field, &gaps[filled++]);
        } else {
            text_append(&graph, field.whole.data, field.whole.size);
        }
        initializer += is_initializer;
    }
    protobuf_append_head(text, MODEL_GRAPH, graph.size + gap_bytes);
    for (size_t i = 0; i < count; i++) gaps[i].position += text->size;
    text_append(text, graph.data, graph.size);
    const Status status = text_status(&graph);
    text_free(&graph);
    TRY(status);
    return filled == count ? STATUS_OK : fail(STATUS_INTERNAL, "the skeleton lacks a weight");
}

Status onnx_write_around(OnnxBlob skeleton, OnnxGap *gaps, size_t count, Text *text) {
    Bytes rest = {skeleton.bytes, skeleton.size};
    for (ProtobufField field; protobuf_next(&rest, &field);) {
        if (protobuf_is(&field, MODEL_GRAPH))
            TRY(write_graph(text, field.contents, gaps, count));
        else
            text_append(text, field.whole.data, field.whole.size);
    }
    size_t size = text->size;
    for (size_t i = 0; i < count; i++) size += gaps[i].bytes;
    if (size <= MAX_ONNX_BYTES) return text_status(text);
    return fail(STATUS_UNSUPPORTED, "the model has %zu bytes, and an ONNX file holds 2 GiB", size);
}

// Fields are copied as they are, known or not, except those that hold or locate a tensor's data.
#include "protocol/onnx_fields.h"
#include "protocol/onnx_reader.h"

static void copy_field(Text *text, const ProtobufField *field) {
    text_append(text, field->whole.data, field->whole.size);
}

static bool is_about_data(const ProtobufField *field) {
    switch (field->number) {
    case TENSOR_FLOAT_DATA:
    case TENSOR_INT32_DATA:
    case TENSOR_INT64_DATA:
    case TENSOR_RAW_DATA:
    case TENSOR_DOUBLE_DATA:
    case TENSOR_UINT64_DATA:
    case TENSOR_EXTERNAL_DATA:
    case TENSOR_DATA_LOCATION: return true;
    default: return false;
    }
}

static void write_tensor(Text *text, const ProtobufField *from, const OnnxTensor *tensor,
                         bool is_weight) {
    if (tensor->datatype == DATATYPE_NONE) {
        copy_field(text, from);
        return;
    }
    const size_t start = text->size;
    Bytes rest = from->contents;
    for (ProtobufField field; protobuf_next(&rest, &field);)
        if (!is_about_data(&field)) copy_field(text, &field);
    if (!is_weight && tensor->data)
        protobuf_append_bytes(text, TENSOR_RAW_DATA, tensor->data,
                              shape_bytes(&tensor->shape, tensor->datatype));
    protobuf_wrap(text, start, from->number);
}

static void write_attribute(Text *text, Bytes rest, const OnnxAttribute *attribute) {
    const size_t start = text->size;
    // Of several tensors, only the last was read.
    const Bytes tensor = protobuf_find(rest, ATTRIBUTE_TENSOR);
    for (ProtobufField field; protobuf_next(&rest, &field);) {
        if (!protobuf_is(&field, ATTRIBUTE_TENSOR))
            copy_field(text, &field);
        else if (field.contents.data == tensor.data)
            write_tensor(text, &field, &attribute->tensor, false);
    }
    protobuf_wrap(text, start, NODE_ATTRIBUTE);
}

static void write_node(Text *text, Bytes rest, const OnnxNode *node) {
    const size_t start = text->size;
    const OnnxAttribute *next = node->attributes;
    for (ProtobufField field; protobuf_next(&rest, &field);) {
        const OnnxAttribute *attribute = protobuf_is(&field, NODE_ATTRIBUTE) ? next++ : NULL;
        if (attribute && attribute->kind == ONNX_TENSOR)
            write_attribute(text, field.contents, attribute);
        else
            copy_field(text, &field);
    }
    protobuf_wrap(text, start, GRAPH_NODE);
}

static Status check_size(const Text *text, size_t start) {
    if (text->size - start <= MAX_ONNX_BYTES) return text_status(text);
    return fail(STATUS_BAD_DATA, "apart from its weights, the model is over the limit of 2 GiB");
}

static Status write_graph(Text *text, Bytes rest, const OnnxFile *file, const bool *is_weight) {
    const size_t start = text->size;
    const OnnxNode *node = file->nodes;
    const OnnxTensor *initializer = file->initializers;
    for (ProtobufField field; protobuf_next(&rest, &field);) {
        if (protobuf_is(&field, GRAPH_NODE))
            write_node(text, field.contents, node++);
        else if (protobuf_is(&field, GRAPH_INITIALIZER))
            write_tensor(text, &field, initializer++, *is_weight++);
        else
            copy_field(text, &field);
        TRY(check_size(text, start));
    }
    protobuf_wrap(text, start, MODEL_GRAPH);
    return STATUS_OK;
}

Status onnx_write_skeleton(const OnnxFile *file, const bool *is_weight, Text *skeleton) {
    const size_t start = skeleton->size;
    Bytes rest = ((const OnnxReader *)file)->model;
    for (ProtobufField field; protobuf_next(&rest, &field);) {
        if (protobuf_is(&field, MODEL_GRAPH))
            TRY(write_graph(skeleton, field.contents, file, is_weight));
        else
            copy_field(skeleton, &field);
    }
    return check_size(skeleton, start);
}

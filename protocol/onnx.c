// The model and its graph are walked in place. What they list is decoded an item at a time.
#include "protocol/file_kind.h"
#include "protocol/name.h"
#include "protocol/onnx_fields.h"
#include "protocol/onnx_reader.h"

#include <stdlib.h>

static Status count_items(Bytes message, uint32_t number, const char *kind, size_t *count) {
    *count = protobuf_count(message, number);
    if (*count <= MAX_ONNX_ITEMS) return STATUS_OK;
    return fail(STATUS_BAD_DATA, "it has %zu %ss, and the limit is %d", *count, kind,
                MAX_ONNX_ITEMS);
}

static Status about_item(Status status, const char *kind, size_t index, const char *name) {
    if (status == STATUS_OK || name[0]) return status_about(status, kind, name);
    status_prefix_message("%s %zu: ", kind, index);
    return status;
}

static Status read_nodes(OnnxReader *reader, Bytes graph) {
    OnnxNode *nodes = NULL;
    TRY(count_items(graph, GRAPH_NODE, "node", &reader->file.node_count));
    TRY(ONNX_ALLOCATE(reader, nodes, reader->file.node_count));
    reader->file.nodes = nodes;
    size_t i = 0;
    for (ProtobufField field; protobuf_next(&graph, &field);) {
        if (!protobuf_is(&field, GRAPH_NODE)) continue;
        const Status status = onnx_read_node(reader, field.contents, &nodes[i]);
        TRY(about_item(status, "node", i, nodes[i].name));
        i++;
    }
    return STATUS_OK;
}

static Status read_initializers(OnnxReader *reader, Bytes graph) {
    OnnxTensor *tensors = NULL;
    TRY(count_items(graph, GRAPH_INITIALIZER, "initializer", &reader->file.initializer_count));
    TRY(ONNX_ALLOCATE(reader, tensors, reader->file.initializer_count));
    reader->file.initializers = tensors;
    size_t i = 0;
    for (ProtobufField field; protobuf_next(&graph, &field);) {
        if (!protobuf_is(&field, GRAPH_INITIALIZER)) continue;
        const Status status = onnx_read_tensor(reader, field.contents, true, &tensors[i]);
        TRY(about_item(status, "initializer", i, tensors[i].name));
        i++;
    }
    return onnx_trace_initializers(reader, tensors);
}

static Status read_ports(OnnxReader *reader, Bytes graph, uint32_t number, const char *kind,
                         const OnnxPort **list, size_t *count) {
    OnnxPort *ports = NULL;
    TRY(count_items(graph, number, kind, count));
    TRY(ONNX_ALLOCATE(reader, ports, *count));
    *list = ports;
    size_t i = 0;
    for (ProtobufField field; protobuf_next(&graph, &field);) {
        if (!protobuf_is(&field, number)) continue;
        const Status status = onnx_read_port(reader, field.contents, &ports[i]);
        TRY(about_item(status, kind, i, ports[i].name));
        i++;
    }
    return STATUS_OK;
}

static Status read_opset(OnnxReader *reader, const void *message, void *result) {
    (void)reader;
    const Schema__Opset *opset = message;
    if (opset->domain.len == 0 || bytes_are(bytes_of(opset->domain), "ai.onnx"))
        *(int64_t *)result = opset->version;
    return STATUS_OK;
}

static Status read_opsets(OnnxReader *reader) {
    Bytes rest = reader->model;
    size_t count = 0;
    TRY(count_items(rest, MODEL_OPSET, "opset", &count));
    if (count == 0) return fail(STATUS_BAD_DATA, "it names no opset, and may be cut off");
    for (ProtobufField field; protobuf_next(&rest, &field);)
        if (protobuf_is(&field, MODEL_OPSET))
            TRY(onnx_decode(reader, &schema__opset__descriptor, field.contents, 0, read_opset,
                            &reader->file.opset));
    return STATUS_OK;
}

static Status find_name(OnnxReader *reader, Bytes message, uint32_t number, const char **name) {
    const Bytes found = protobuf_find(message, number);
    return onnx_keep_name(reader, (ProtobufCBinaryData){found.size, (uint8_t *)found.data}, name);
}

static Status refuse_sparse_initializers(OnnxReader *reader, Bytes graph) {
    size_t count = 0;
    TRY(count_items(graph, GRAPH_SPARSE_INITIALIZER, "sparse initializer", &count));
    if (count == 0) return STATUS_OK;
    NameList names = {0};
    for (ProtobufField field; protobuf_next(&graph, &field);) {
        if (!protobuf_is(&field, GRAPH_SPARSE_INITIALIZER)) continue;
        const char *name = NULL;
        TRY(find_name(reader, protobuf_find(field.contents, SPARSE_VALUES), TENSOR_NAME, &name));
        name_list_add(&names, name);
    }
    return fail(STATUS_UNSUPPORTED, "sparse initializers are not supported: %s", names.text);
}

typedef struct {
    const char *domain;
    const char *name;
    bool is_called;
} LocalFunction;

static int compare_functions(const void *left, const void *right) {
    const LocalFunction *a = left;
    const LocalFunction *b = right;
    const int order = strcmp(a->domain, b->domain);
    return order ? order : strcmp(a->name, b->name);
}

// One that no node calls does no harm.
static Status refuse_local_functions(OnnxReader *reader) {
    Bytes rest = reader->model;
    size_t count = 0;
    LocalFunction *functions = NULL;
    TRY(count_items(rest, MODEL_FUNCTION, "function", &count));
    TRY(ONNX_ALLOCATE(reader, functions, count));
    LocalFunction *next = functions;
    for (ProtobufField field; protobuf_next(&rest, &field);) {
        if (!protobuf_is(&field, MODEL_FUNCTION)) continue;
        TRY(find_name(reader, field.contents, FUNCTION_DOMAIN, &next->domain));
        TRY(find_name(reader, field.contents, FUNCTION_NAME, &next->name));
        if (strcmp(next->domain, "ai.onnx") == 0) next->domain = "";
        next++;
    }
    qsort(functions, count, sizeof *functions, compare_functions);
    NameList names = {0};
    for (size_t i = 0; i < reader->file.node_count; i++) {
        const OnnxNode *node = &reader->file.nodes[i];
        LocalFunction *called = bsearch(&(LocalFunction){node->domain, node->op_type}, functions,
                                        count, sizeof *functions, compare_functions);
        if (!called || called->is_called) continue;
        called->is_called = true;
        name_list_add(&names, called->name);
    }
    if (!names.text[0]) return STATUS_OK;
    return fail(STATUS_UNSUPPORTED,
                "local functions are not supported (onnx.inliner.inline_local_functions removes "
                "them): %s",
                names.text);
}

static Status check_outline(Bytes model) {
    if (model.size == 0) return fail(STATUS_BAD_DATA, "it is empty");
    if (model.size > MAX_ONNX_BYTES)
        return fail(STATUS_BAD_DATA,
                    "it has %zu bytes, and the format's limit is 2 GiB: save its weights as "
                    "external data",
                    model.size);
    TRY(protobuf_check(model));
    const size_t graphs = protobuf_count(model, MODEL_GRAPH);
    if (graphs == 0) return fail(STATUS_BAD_DATA, "it has no graph: it is cut off, or no model");
    if (graphs > 1)
        return fail(STATUS_BAD_DATA, "it has %zu graphs, as files that were joined do", graphs);
    return protobuf_check(protobuf_find(model, MODEL_GRAPH));
}

static Status read_model(OnnxReader *reader, const OnnxSource *source) {
    OnnxFile *file = &reader->file;
    reader->model = (Bytes){source->model.bytes, source->model.size};
    reader->is_skeleton = source->is_skeleton;
    TRY(check_outline(reader->model));
    TRY(read_opsets(reader));
    TRY(onnx_index_external(reader, source));
    const Bytes graph = protobuf_find(reader->model, MODEL_GRAPH);
    TRY(refuse_sparse_initializers(reader, graph));
    TRY(read_nodes(reader, graph));
    TRY(refuse_local_functions(reader));
    TRY(read_ports(reader, graph, GRAPH_INPUT, "input", &file->inputs, &file->input_count));
    TRY(read_ports(reader, graph, GRAPH_OUTPUT, "output", &file->outputs, &file->output_count));
    return read_initializers(reader, graph);
}

Status onnx_read(const OnnxSource *source, Meter meter, OnnxFile **file) {
    *file = NULL;
    OnnxReader *reader = NULL;
    TRY(onnx_reader_create(meter, &reader));
    const Status status = read_model(reader, source);
    if (status == STATUS_OK) {
        *file = &reader->file;
        return STATUS_OK;
    }
    const bool has_opset = reader->file.opset != 0;
    onnx_free(&reader->file);
    const char *kind = likely_file_kind(source->model.bytes, source->model.size);
    if (status == STATUS_BAD_DATA && !has_opset && kind)
        return fail(status, "this is no ONNX file: it looks like %s", kind);
    status_prefix_message("the ONNX file: ");
    return status;
}

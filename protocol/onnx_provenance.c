// What PyTorch's exporters leave to tell where an initializer came from. These are only hints, so
// one that is damaged is passed over.
#include "protocol/name.h"
#include "protocol/onnx_fields.h"
#include "protocol/onnx_reader.h"

#include <stdlib.h>

typedef struct {
    Bytes name;
    OnnxTensor *tensor; // NULL for a parameter
} Named;

typedef struct {
    Named *items;
    size_t count;
} Index;

static int compare_names(const void *left, const void *right) {
    const Bytes a = ((const Named *)left)->name;
    const Bytes b = ((const Named *)right)->name;
    if (a.size != b.size) return a.size < b.size ? -1 : 1;
    return a.size > 0 ? memcmp(a.data, b.data, a.size) : 0;
}

static const Named *look_up(const Index *index, Bytes name) {
    return bsearch(&(Named){name}, index->items, index->count, sizeof(Named), compare_names);
}

static Bytes bytes_in(const char *string) {
    return (Bytes){string, strlen(string)};
}

static Bytes metadata(Bytes message, uint32_t number, const char *key) {
    for (ProtobufField field; protobuf_next(&message, &field);)
        if (protobuf_is(&field, number) && bytes_are(protobuf_find(field.contents, ENTRY_KEY), key))
            return protobuf_find(field.contents, ENTRY_VALUE);
    return (Bytes){0};
}

// Takes the text between the next `opening` and the quote after it off `*rest`.
static bool take_quoted(Bytes *rest, const char *opening, Bytes *text) {
    const char *found =
        rest->size > 0 ? memmem(rest->data, rest->size, opening, strlen(opening)) : NULL;
    if (!found) return false;
    const char *start = found + strlen(opening);
    const char *end = rest->data + rest->size;
    const char *quote = memchr(start, '\'', (size_t)(end - start));
    if (!quote) return false;
    *text = (Bytes){start, (size_t)(quote - start)};
    *rest = (Bytes){quote + 1, (size_t)(end - quote - 1)};
    return true;
}

static Status index_parameters(OnnxReader *reader, Bytes signature, Index *index) {
    static const char opening[] = ": PARAMETER target='";
    Bytes name;
    for (Bytes rest = signature; take_quoted(&rest, opening, &name);) index->count++;
    TRY(ONNX_ALLOCATE(reader, index->items, index->count));
    for (size_t i = 0; i < index->count; i++)
        take_quoted(&signature, opening, &index->items[i].name);
    qsort(index->items, index->count, sizeof(Named), compare_names);
    return STATUS_OK;
}

static Status set_alias(OnnxReader *reader, OnnxTensor *tensor, Bytes name) {
    if (tensor->alias || name.size > MAX_NAME_BYTES) return STATUS_OK;
    const void *kept = NULL;
    TRY(onnx_keep(reader, name.data, name.size, &kept));
    if (onnx_is_text(kept, name.size)) tensor->alias = kept;
    return STATUS_OK;
}

// `sources` is a list in Python's spelling, of all that the exporter computed the tensor from.
static Status trace_folding(OnnxReader *reader, OnnxTensor *tensor, Bytes sources,
                            const Index *parameters) {
    size_t count = 0;
    Bytes parameter = {0};
    for (Bytes source; take_quoted(&sources, "'", &source);) {
        if (!look_up(parameters, source)) continue;
        parameter = source;
        count++;
    }
    tensor->is_buffer = count == 0;
    return count == 1 ? set_alias(reader, tensor, parameter) : STATUS_OK;
}

static Status read_dynamo_notes(OnnxReader *reader, Bytes graph, const Index *initializers) {
    const Bytes signature =
        metadata(graph, GRAPH_METADATA, "pkg.torch.export.ExportedProgram.graph_signature");
    Index parameters = {0};
    TRY(index_parameters(reader, signature, &parameters));
    for (ProtobufField field; protobuf_next(&graph, &field);) {
        if (!protobuf_is(&field, GRAPH_VALUE_INFO) && !protobuf_is(&field, GRAPH_INPUT)) continue;
        const Bytes value = field.contents;
        const Named *found = look_up(initializers, protobuf_find(value, VALUE_NAME));
        if (!found) continue;
        const Bytes kind =
            metadata(value, VALUE_METADATA, "pkg.torch.export.graph_signature.InputSpec.kind");
        const Bytes sources =
            metadata(value, VALUE_METADATA, "pkg.onnxscript.optimizer.folded_from");
        if (kind.size > 0)
            found->tensor->is_buffer =
                bytes_are(kind, "BUFFER") || bytes_are(kind, "CONSTANT_TENSOR");
        else if (sources.size > 0 && parameters.count > 0)
            TRY(trace_folding(reader, found->tensor, sources, &parameters));
    }
    return STATUS_OK;
}

// The module of the node "/encoder/layer/layer.0/query/MatMul" is "encoder.layer.0.query".
static Status name_after_module(OnnxReader *reader, OnnxTensor *tensor, const char *path,
                                const char *role) {
    char name[MAX_NAME_BYTES + sizeof "weight"];
    char *end = name;
    for (const char *part = path + 1, *slash; (slash = strchr(part, '/')); part = slash + 1) {
        const size_t size = (size_t)(slash - part);
        if (strncmp(part, slash + 1, size) == 0 && slash[1 + size] == '.') continue;
        end = mempcpy(end, part, size);
        *end++ = '.';
    }
    if (end == name) return STATUS_OK;
    return set_alias(reader, tensor, (Bytes){name, (size_t)(stpcpy(end, role) - name)});
}

static Status read_torchscript_paths(OnnxReader *reader, const Index *initializers) {
    static const char renamed[] = "onnx::";
    const OnnxFile *file = &reader->file;
    for (const OnnxNode *node = file->nodes; node < file->nodes + file->node_count; node++) {
        if (node->name[0] != '/' || strlen(node->name) > MAX_NAME_BYTES) continue;
        for (size_t i = 0; i < node->input_count; i++) {
            if (strncmp(node->inputs[i], renamed, strlen(renamed)) != 0) continue;
            const Named *found = look_up(initializers, bytes_in(node->inputs[i]));
            const bool is_bias = i == 2 || strcmp(node->op_type, "Add") == 0;
            if (found)
                TRY(name_after_module(reader, found->tensor, node->name,
                                      is_bias ? "bias" : "weight"));
        }
    }
    return STATUS_OK;
}

Status onnx_trace_initializers(OnnxReader *reader, OnnxTensor *tensors) {
    Index initializers = {.count = reader->file.initializer_count};
    TRY(ONNX_ALLOCATE(reader, initializers.items, initializers.count));
    for (size_t i = 0; i < initializers.count; i++)
        initializers.items[i] = (Named){bytes_in(tensors[i].name), &tensors[i]};
    qsort(initializers.items, initializers.count, sizeof(Named), compare_names);
    TRY(read_dynamo_notes(reader, protobuf_find(reader->model, MODEL_GRAPH), &initializers));
    return read_torchscript_paths(reader, &initializers);
}

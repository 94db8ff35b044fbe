// An inference reply's outputs, whether they came as binary data or as JSON.
#include "clients/c/reply.h"
#include "protocol/tensor_json.h"

#include <string.h>

typedef struct {
    Reply *reply;
    JsonDocument document;
    size_t binary_used;
} Reader;

static Status write_to_memory(void *cursor, const void *bytes, size_t count) {
    char **at = (char **)cursor;
    memcpy(*at, bytes, count);
    *at += count;
    return STATUS_OK;
}

static Status read_numbers(Reader *reader, const TensorJson *tensor, const void **data) {
    char *cursor = reply_allocate(reader->reply, shape_bytes(&tensor->shape, tensor->datatype));
    if (!cursor) return fail_out_of_host_memory();
    *data = cursor;
    return json_array_read(tensor->data, tensor->datatype, shape_count(&tensor->shape),
                           (Sink){write_to_memory, (void *)&cursor});
}

static Status take_binary(Reader *reader, const TensorJson *tensor, const void **data) {
    const Text *binary = &reader->reply->binary;
    const size_t bytes = shape_bytes(&tensor->shape, tensor->datatype);
    const size_t offset = reader->binary_used;
    if (bytes > binary->size - offset) return fail(STATUS_BAD_DATA, "its data is cut short");
    reader->binary_used += bytes;
    if (bytes > 0 && offset % datatype_size(tensor->datatype) == 0) {
        *data = binary->data + offset;
        return STATUS_OK;
    }
    void *aligned = reply_allocate(reader->reply, bytes);
    if (!aligned) return fail_out_of_host_memory();
    if (bytes > 0) memcpy(aligned, binary->data + offset, bytes);
    *data = aligned;
    return STATUS_OK;
}

// One that went to shared memory has no data.
static Status read_output(Reader *reader, json_t *node) {
    const char *name = json_string_value(json_member(node, "name"));
    TensorJson tensor = {0};
    const void *data = NULL;
    TRY(tensor_json_parse(&reader->document, node, &tensor));
    if (!name || tensor.datatype == DATATYPE_NONE || !tensor.has_shape)
        return fail(STATUS_BAD_DATA, "an output lacks its name, datatype or shape");
    if (tensor.data.start)
        TRY(read_numbers(reader, &tensor, &data));
    else if (json_member(json_member(node, "parameters"), "binary_data_size"))
        TRY(take_binary(reader, &tensor, &data));
    return reply_add_tensor(reader->reply, name, tensor.datatype, &tensor.shape, data);
}

static Status read_all(Reader *reader) {
    JsonDocument *document = &reader->document;
    const json_t *outputs = json_document_list(document, json_member(document->root, "outputs"));
    if (!outputs) return fail(STATUS_BAD_DATA, "it has no \"outputs\"");
    for (size_t i = 0; i < json_array_size(outputs); i++)
        TRY(read_output(reader, json_array_get(outputs, i)));
    return STATUS_OK;
}

Status reply_read_outputs(Reply *reply) {
    Reader reader = {reply};
    Status status = json_document_parse_within(&reader.document, reply->body.data, reply->body.size,
                                               JSON_NO_LIMITS);
    if (status == STATUS_OK) status = read_all(&reader);
    json_document_free(&reader.document);
    return status;
}

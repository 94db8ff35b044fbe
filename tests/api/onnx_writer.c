#include "tests/api/onnx_writer.h"

#include "protocol/onnx.h"
#include "protocol/onnx_fields.h"
#include "protocol/protobuf_fields.h"

#include <stdio.h>
#include <stdlib.h>

enum { IR_VERSION = 10, OPSET_VERSION = 2, GRAPH_NAME = 2 };
enum { PORT_NAME = 1, PORT_TYPE = 2, TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE = 2 };
enum { SHAPE_DIM = 1, DIM_VALUE = 1, DIM_NAME = 2 };
enum { NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_OP = 4, NODE_DOMAIN = 7 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_INT = 3, ATTRIBUTE_STRING = 4, ATTRIBUTE_TYPE = 20 };
enum { ATTRIBUTE_FLOATS = 7, ATTRIBUTE_INTS = 8, ATTRIBUTE_FLOAT_TAG = 2 << 3 | 5 };

static void append_string(Text *text, uint32_t number, const char *string) {
    protobuf_append_bytes(text, number, string, strlen(string));
}

// Takes the next item off a list. False at its end.
static bool next_item(Bytes *list, char separator, Bytes *item) {
    if (list->size == 0) return false;
    const char *end = memchr(list->data, separator, list->size);
    *item = (Bytes){list->data, end ? (size_t)(end - list->data) : list->size};
    const size_t taken = item->size + (end != NULL);
    *list = (Bytes){list->data + taken, list->size - taken};
    return true;
}

static Bytes list_of(const char *string) {
    return (Bytes){string, strlen(string)};
}

static bool is_number(const char *text) {
    return text[0] == '-' || (text[0] >= '0' && text[0] <= '9');
}

static int64_t type_number(Datatype datatype) {
    int64_t number = 0;
    while (onnx_datatype(number) != datatype) number++;
    return number;
}

static void append_shape(Text *text, Bytes dims) {
    const size_t shape = text->size;
    for (Bytes dim; next_item(&dims, ',', &dim);) {
        const size_t start = text->size;
        if (is_number(dim.data))
            protobuf_append_integer(text, DIM_VALUE, strtoll(dim.data, NULL, 10));
        else if (!bytes_are(dim, "?"))
            protobuf_append_bytes(text, DIM_NAME, dim.data, dim.size);
        protobuf_wrap(text, start, SHAPE_DIM);
    }
    protobuf_wrap(text, shape, TYPE_SHAPE);
}

static void append_port(Text *graph, uint32_t number, const char *name, Datatype datatype,
                        const char *dims) {
    const size_t port = graph->size;
    append_string(graph, PORT_NAME, name);
    const size_t type = graph->size;
    protobuf_append_integer(graph, TYPE_ELEMENT, type_number(datatype));
    if (dims) append_shape(graph, list_of(dims));
    protobuf_wrap(graph, type, TYPE_TENSOR);
    protobuf_wrap(graph, type, PORT_TYPE);
    protobuf_wrap(graph, port, number);
}

void graph_input(Text *graph, const char *name, Datatype datatype, const char *dims) {
    append_port(graph, GRAPH_INPUT, name, datatype, dims);
}

void graph_output(Text *graph, const char *name, Datatype datatype, const char *dims) {
    append_port(graph, GRAPH_OUTPUT, name, datatype, dims);
}

static void append_tensor(Text *text, const char *name, Datatype datatype, const char *dims,
                          const void *data) {
    size_t bytes = datatype_size(datatype);
    for (Bytes rest = list_of(dims), dim; next_item(&rest, ',', &dim);) {
        protobuf_append_integer(text, TENSOR_DIMS, strtoll(dim.data, NULL, 10));
        bytes *= strtoull(dim.data, NULL, 10);
    }
    protobuf_append_integer(text, TENSOR_DATA_TYPE, type_number(datatype));
    append_string(text, TENSOR_NAME, name);
    if (data) protobuf_append_bytes(text, TENSOR_RAW_DATA, data, bytes);
}

void graph_initializer(Text *graph, const char *name, Datatype datatype, const char *dims,
                       const void *data) {
    const size_t start = graph->size;
    append_tensor(graph, name, datatype, dims, data);
    protobuf_wrap(graph, start, GRAPH_INITIALIZER);
}

static void append_entry(Text *text, const char *key, const char *value) {
    const size_t start = text->size;
    append_string(text, ENTRY_KEY, key);
    append_string(text, ENTRY_VALUE, value);
    protobuf_wrap(text, start, TENSOR_EXTERNAL_DATA);
}

void graph_external(Text *graph, const char *name, Datatype datatype, const char *dims,
                    const char *location, size_t offset) {
    const size_t start = graph->size;
    append_tensor(graph, name, datatype, dims, NULL);
    char digits[24];
    snprintf(digits, sizeof digits, "%zu", offset);
    append_entry(graph, "location", location);
    append_entry(graph, "offset", digits);
    protobuf_append_integer(graph, TENSOR_DATA_LOCATION, LOCATION_EXTERNAL);
    protobuf_wrap(graph, start, GRAPH_INITIALIZER);
}

// These two return the attribute's type.
static int append_list(Text *text, Bytes list) {
    const bool has_floats = memchr(list.data, '.', list.size);
    for (Bytes item; next_item(&list, ',', &item);) {
        if (has_floats)
            protobuf_append_bytes(text, ATTRIBUTE_FLOATS, &(float){strtof(item.data, NULL)},
                                  sizeof(float));
        else
            protobuf_append_integer(text, ATTRIBUTE_INTS, strtoll(item.data, NULL, 10));
    }
    return has_floats ? HOLDS_FLOATS : HOLDS_INTS;
}

static int append_value(Text *text, Bytes value) {
    if (value.data[0] == '[') return append_list(text, (Bytes){value.data + 1, value.size - 2});
    if (!is_number(value.data)) {
        protobuf_append_bytes(text, ATTRIBUTE_STRING, value.data, value.size);
        return HOLDS_STRING;
    }
    if (strspn(value.data, "-0123456789") >= value.size) {
        protobuf_append_integer(text, ATTRIBUTE_INT, strtoll(value.data, NULL, 10));
        return HOLDS_INT;
    }
    text_append(text, &(char){ATTRIBUTE_FLOAT_TAG}, 1);
    text_append(text, &(float){strtof(value.data, NULL)}, sizeof(float));
    return HOLDS_FLOAT;
}

static void append_names(Text *text, uint32_t number, const char *names) {
    for (Bytes rest = list_of(names), name; next_item(&rest, ',', &name);)
        protobuf_append_bytes(text, number, name.data, name.size);
}

void graph_node(Text *graph, const char *op, const char *inputs, const char *outputs,
                const char *attributes) {
    const size_t node = graph->size;
    append_names(graph, NODE_INPUT, inputs);
    append_names(graph, NODE_OUTPUT, outputs);
    const char *dot = strrchr(op, '.');
    append_string(graph, NODE_OP, dot ? dot + 1 : op);
    if (dot) protobuf_append_bytes(graph, NODE_DOMAIN, op, (size_t)(dot - op));
    Bytes rest = list_of(attributes);
    for (Bytes value, name; next_item(&rest, ' ', &value) && next_item(&value, '=', &name);) {
        const size_t start = graph->size;
        protobuf_append_bytes(graph, ATTRIBUTE_NAME, name.data, name.size);
        protobuf_append_integer(graph, ATTRIBUTE_TYPE, append_value(graph, value));
        protobuf_wrap(graph, start, NODE_ATTRIBUTE);
    }
    protobuf_wrap(graph, node, GRAPH_NODE);
}

void graph_constant(Text *graph, const char *output, Datatype datatype, const char *dims,
                    const void *data) {
    const size_t start = graph->size;
    append_tensor(graph, "", datatype, dims, data);
    protobuf_wrap(graph, start, ATTRIBUTE_TENSOR);
    append_string(graph, ATTRIBUTE_NAME, "value");
    protobuf_append_integer(graph, ATTRIBUTE_TYPE, HOLDS_TENSOR);
    protobuf_wrap(graph, start, NODE_ATTRIBUTE);
    append_string(graph, NODE_OUTPUT, output);
    append_string(graph, NODE_OP, "Constant");
    protobuf_wrap(graph, start, GRAPH_NODE);
}

Text model_file(Text *graph, int64_t opset) {
    append_string(graph, GRAPH_NAME, "test");
    Text file = {0};
    protobuf_append_integer(&file, MODEL_IR_VERSION, IR_VERSION);
    protobuf_append_bytes(&file, MODEL_GRAPH, graph->data, graph->size);
    text_free(graph);
    const size_t start = file.size;
    protobuf_append_integer(&file, OPSET_VERSION, opset);
    protobuf_wrap(&file, start, MODEL_OPSET);
    return file;
}

Text linear_model_file(const float w[4], const float b[2]) {
    Text graph = {0};
    graph_input(&graph, "x", DATATYPE_FP32, "batch,2");
    graph_initializer(&graph, "w", DATATYPE_FP32, "2,2", w);
    graph_initializer(&graph, "b", DATATYPE_FP32, "2", b);
    graph_node(&graph, "MatMul", "x,w", "product", "");
    graph_node(&graph, "Add", "product,b", "y", "");
    graph_output(&graph, "y", DATATYPE_FP32, "batch,2");
    return model_file(&graph, 20);
}

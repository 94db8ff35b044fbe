// A graph's nodes, inputs and outputs.
#include "protocol/onnx_fields.h"
#include "protocol/onnx_reader.h"

static Status keep_ints(OnnxReader *reader, const int64_t *ints, size_t count, OnnxAttribute *to) {
    const void *copy = NULL;
    TRY(onnx_keep(reader, ints, count * sizeof *ints, &copy));
    to->ints = copy;
    to->count = count;
    return STATUS_OK;
}

static Status keep_floats(OnnxReader *reader, const float *floats, size_t count,
                          OnnxAttribute *to) {
    const void *copy = NULL;
    TRY(onnx_keep(reader, floats, count * sizeof *floats, &copy));
    to->floats = copy;
    to->count = count;
    return STATUS_OK;
}

// One that is not text is ONNX_OTHER.
static Status keep_string(OnnxReader *reader, ProtobufCBinaryData string, OnnxAttribute *to) {
    const void *copy = NULL;
    TRY(onnx_keep(reader, string.data, string.len, &copy));
    if (!onnx_is_text(copy, string.len)) return STATUS_OK;
    to->kind = ONNX_STRING;
    to->string = copy;
    return STATUS_OK;
}

static Status read_value(OnnxReader *reader, const Schema__Attribute *from, OnnxAttribute *to) {
    switch (from->type) {
    case HOLDS_INT: to->kind = ONNX_INT; return keep_ints(reader, &from->i, 1, to);
    case HOLDS_INTS: to->kind = ONNX_INTS; return keep_ints(reader, from->ints, from->n_ints, to);
    case HOLDS_FLOAT: to->kind = ONNX_FLOAT; return keep_floats(reader, &from->f, 1, to);
    case HOLDS_FLOATS:
        to->kind = ONNX_FLOATS;
        return keep_floats(reader, from->floats, from->n_floats, to);
    case HOLDS_STRING: return keep_string(reader, from->s, to);
    case HOLDS_TENSOR:
        to->kind = ONNX_TENSOR;
        return onnx_read_tensor(reader, bytes_of(from->t), false, &to->tensor);
    default: return STATUS_OK;
    }
}

static Status keep_names(OnnxReader *reader, const ProtobufCBinaryData *names, size_t count,
                         const char *const **copy) {
    const char **kept = NULL;
    TRY(ONNX_ALLOCATE(reader, kept, count));
    for (size_t i = 0; i < count; i++) TRY(onnx_keep_name(reader, names[i], &kept[i]));
    *copy = kept;
    return STATUS_OK;
}

static Status read_node(OnnxReader *reader, const void *message, void *result) {
    const Schema__Node *from = message;
    OnnxNode *node = result;
    TRY(onnx_keep_name(reader, from->name, &node->name));
    TRY(onnx_keep_name(reader, from->op_type, &node->op_type));
    if (!node->op_type[0]) return fail(STATUS_BAD_DATA, "it names no operator");
    TRY(onnx_keep_name(reader, from->domain, &node->domain));
    if (strcmp(node->domain, "ai.onnx") == 0) node->domain = "";
    TRY(keep_names(reader, from->input, from->n_input, &node->inputs));
    TRY(keep_names(reader, from->output, from->n_output, &node->outputs));
    node->input_count = from->n_input;
    node->output_count = from->n_output;

    OnnxAttribute *attributes = NULL;
    TRY(ONNX_ALLOCATE(reader, attributes, from->n_attribute));
    for (size_t i = 0; i < from->n_attribute; i++) {
        OnnxAttribute *to = &attributes[i];
        *to = (OnnxAttribute){
            .kind = ONNX_OTHER, .string = "", .tensor = {.name = "", .foreign_type = ""}};
        TRY(onnx_keep_name(reader, from->attribute[i]->name, &to->name));
        TRY(status_about(read_value(reader, from->attribute[i], to), "attribute", to->name));
    }
    node->attributes = attributes;
    node->attribute_count = from->n_attribute;
    return STATUS_OK;
}

Status onnx_read_node(OnnxReader *reader, Bytes bytes, OnnxNode *node) {
    *node = (OnnxNode){.name = ""};
    return onnx_decode(reader, &schema__node__descriptor, bytes, 0, read_node, node);
}

// Some exporters write -1 for a length that may vary.
static Status read_shape(OnnxReader *reader, const Schema__Shape *from, OnnxPort *port) {
    port->has_shape = true;
    for (size_t i = 0; i < from->n_dim; i++) {
        const Schema__Dimension *dim = from->dim[i];
        const bool is_free = !dim->has_value || dim->value < 0;
        TRY(pattern_append(&port->shape, is_free ? -1 : dim->value));
        if (is_free) TRY(onnx_keep_name(reader, dim->name, &port->dim_names[i]));
    }
    return STATUS_OK;
}

static const char *kind_of_container(const Schema__Type *type) {
    if (type->has_sequence) return "sequence";
    if (type->has_map) return "map";
    if (type->has_optional) return "optional";
    return type->has_sparse_tensor ? "sparse tensor" : onnx_type_name(0);
}

static Status read_port(OnnxReader *reader, const void *message, void *result) {
    const Schema__Port *from = message;
    OnnxPort *port = result;
    TRY(onnx_keep_name(reader, from->name, &port->name));
    if (from->n_type == 0) return STATUS_OK;
    const Schema__Type *type = from->type[from->n_type - 1];
    port->foreign_type = kind_of_container(type);
    if (type->n_tensor == 0) return STATUS_OK;
    const Schema__TensorType *tensor = type->tensor[type->n_tensor - 1];
    port->datatype = onnx_datatype(tensor->element_type);
    port->foreign_type = port->datatype ? "" : onnx_type_name(tensor->element_type);
    if (tensor->n_shape == 0) return STATUS_OK;
    return read_shape(reader, tensor->shape[tensor->n_shape - 1], port);
}

Status onnx_read_port(OnnxReader *reader, Bytes bytes, OnnxPort *port) {
    *port = (OnnxPort){.name = "", .foreign_type = onnx_type_name(0)};
    for (int i = 0; i < MAX_RANK; i++) port->dim_names[i] = "";
    return onnx_decode(reader, &schema__port__descriptor, bytes, 0, read_port, port);
}

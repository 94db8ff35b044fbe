#include "protocol/tensor_json.h"

static Status parse_datatype(const json_t *node, TensorJson *tensor) {
    if (!json_is_string(node))
        return fail(STATUS_BAD_DATATYPE, "\"datatype\" must be a string such as \"FP32\"");
    Datatype datatype = DATATYPE_NONE;
    TRY(datatype_parse(json_string_value(node), &datatype));
    if (tensor->datatype != DATATYPE_NONE && tensor->datatype != datatype)
        return fail(STATUS_BAD_DATATYPE, "the datatype is given as both %s and %s",
                    datatype_name(tensor->datatype), datatype_name(datatype));
    tensor->datatype = datatype;
    return STATUS_OK;
}

static Status parse_shape(const JsonDocument *document, const json_t *node, TensorJson *tensor) {
    int64_t dims[MAX_RANK] = {0};
    size_t rank = 0;
    if (json_document_numbers(document, node, DATATYPE_INT64, dims, MAX_RANK, &rank) != STATUS_OK)
        return status_about(STATUS_BAD_SHAPE, "key", "shape");
    Shape shape = {0};
    for (size_t i = 0; i < rank; i++) TRY(shape_append(&shape, dims[i]));
    if (tensor->has_shape && !shape_equal(&shape, &tensor->shape))
        return fail(STATUS_SHAPE_MISMATCH, "the shape is given as both %s and %s",
                    shape_text(&tensor->shape).text, shape_text(&shape).text);
    tensor->shape = shape;
    tensor->has_shape = true;
    return STATUS_OK;
}

static Status parse_data(const JsonDocument *document, const json_t *node, TensorJson *tensor) {
    TRY(json_check_unquoted(node));
    if (!json_document_span(document, node, &tensor->data))
        return fail(STATUS_BAD_DATA, "the data must be a number or an array of numbers");
    Shape nested;
    TRY(json_array_measure(tensor->data, &nested));
    if (!tensor->has_shape) tensor->shape = nested;
    tensor->has_shape = true;
    if (shape_count(&nested) != shape_count(&tensor->shape))
        return fail(STATUS_SHAPE_MISMATCH, "the shape %s needs %zu values, and the data has %zu",
                    shape_text(&tensor->shape).text, shape_count(&tensor->shape),
                    shape_count(&nested));
    if (nested.rank > 1 && !shape_equal(&nested, &tensor->shape))
        return fail(STATUS_SHAPE_MISMATCH, "the shape is %s, and the data is nested as %s",
                    shape_text(&tensor->shape).text, shape_text(&nested).text);
    return STATUS_OK;
}

Status tensor_json_parse(const JsonDocument *document, json_t *node, TensorJson *tensor) {
    if (!json_is_object(node)) return parse_data(document, node, tensor);
    const json_t *datatype = json_member(node, "datatype");
    const json_t *shape = json_member(node, "shape");
    const json_t *data = json_member(node, "data");
    if (datatype) TRY(parse_datatype(datatype, tensor));
    if (shape) TRY(parse_shape(document, shape, tensor));
    return data ? parse_data(document, data, tensor) : STATUS_OK;
}

Status pattern_from_json(const JsonDocument *document, const json_t *node, Shape *pattern) {
    if (json_is_string(node)) return pattern_parse(json_string_value(node), pattern);
    int64_t dims[MAX_RANK];
    size_t rank = 0;
    *pattern = (Shape){0};
    if (json_document_numbers(document, node, DATATYPE_INT64, dims, MAX_RANK, &rank) != STATUS_OK)
        return fail(STATUS_BAD_SHAPE, "a shape must list up to %d whole numbers", MAX_RANK);
    for (size_t i = 0; i < rank; i++) TRY(pattern_append(pattern, dims[i]));
    return STATUS_OK;
}

void tensor_json_describe(Text *text, const char *name, Datatype datatype, const Shape *shape) {
    text_append_string(text, "\"name\":");
    text_append_quoted(text, name);
    text_append_string(text, ",\"datatype\":\"");
    text_append_string(text, datatype_name(datatype));
    text_append_string(text, "\",\"shape\":[");
    text_append_string(text, shape_dims_text(shape).text);
    text_append_string(text, "]");
}

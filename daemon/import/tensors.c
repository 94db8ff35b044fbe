#include "daemon/import/tensors.h"

#include "protocol/tensor_json.h"

static Status read_numbers(const Numbers *numbers, Datatype datatype, size_t count, Sink sink) {
    return json_array_read((JsonSpan){numbers->start, numbers->end}, datatype, count, sink);
}

static NumberKind kind_of(JsonSpan data) {
    if (json_array_is_booleans(data)) return NUMBERS_BOOLEAN;
    if (json_array_is_integers(data)) return NUMBERS_WHOLE;
    return json_array_has_fraction(data) ? NUMBERS_FRACTION : NUMBERS_REAL;
}

Status tensor_import(const JsonDocument *document, json_t *node, RequestInput *input) {
    TensorJson tensor = {0};
    TRY(tensor_json_parse(document, node, &tensor));
    input->type = (ValueType){tensor.datatype, tensor.shape};
    input->has_shape = tensor.has_shape;
    const bool is_untyped = tensor.data.start && tensor.datatype == DATATYPE_NONE;
    input->numbers = (Numbers){tensor.data.start, tensor.data.end,
                               is_untyped ? kind_of(tensor.data) : NUMBERS_NONE, read_numbers};
    return STATUS_OK;
}

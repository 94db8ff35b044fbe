// The JSON scanner, the request's grammar and its arrays of numbers.
#include "protocol/infer_request.h"
#include "tests/fuzz/fuzz.h"

static void read_data(const TensorJson *tensor) {
    Shape shape;
    if (!tensor->data.start || json_array_measure(tensor->data, &shape) != STATUS_OK) return;
    Datatype datatype = json_array_is_integers(tensor->data) ? DATATYPE_INT64 : DATATYPE_FP32;
    if (tensor->datatype != DATATYPE_NONE) datatype = tensor->datatype;
    size_t bytes = 0;
    const size_t count = shape_count(&shape);
    if (json_array_read(tensor->data, datatype, count, counting_sink(&bytes)) == STATUS_OK)
        require(bytes == count * datatype_size(datatype));
}

void fuzz(char *text, size_t size) {
    for (RequestKind kind = REQUEST_CALL; kind <= REQUEST_DEFINITION; kind++) {
        InferRequest request;
        if (infer_request_parse(&request, kind, text, size, (Meter){0}) == STATUS_OK)
            for (size_t i = 0; i < request.input_count; i++) read_data(&request.inputs[i].tensor);
        infer_request_free(&request);
    }
}

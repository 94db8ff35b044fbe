// The JSON scanner, the request's grammar, its arrays of numbers, and the importer of steps.
#include "daemon/import/infer_request.h"
#include "tests/fuzz/fuzz.h"

static void read_data(const RequestInput *input) {
    const Numbers *numbers = &input->numbers;
    if (!numbers->start) return;
    Datatype datatype = numbers->kind == NUMBERS_WHOLE ? DATATYPE_INT64 : DATATYPE_FP32;
    if (type_is_present(&input->type)) datatype = input->type.datatype;
    size_t bytes = 0;
    const size_t count = shape_count(&input->type.shape);
    if (numbers->read(numbers, datatype, count, counting_sink(&bytes)) == STATUS_OK)
        require(bytes == count * datatype_size(datatype));
}

static bool parse(RequestKind kind, JsonSpan text, JsonSpan known_steps) {
    InferRequest request;
    const bool is_valid =
        infer_request_parse(&request, kind, text, known_steps, (Meter){0}) == STATUS_OK;
    for (size_t i = 0; is_valid && i < request.inference.input_count; i++)
        read_data(&request.inference.inputs[i]);
    infer_request_free(&request);
    return is_valid;
}

void fuzz(char *text, size_t size) {
    const JsonSpan whole = {text, text + size};
    parse(REQUEST_CALL, whole, (JsonSpan){0});
    const bool is_valid = parse(REQUEST_PROGRAM, whole, (JsonSpan){0});
    const bool is_valid_around = parse(REQUEST_PROGRAM, whole, json_find_member(text, "\"steps\""));
    require(is_valid_around || !is_valid);
    Function *function = NULL;
    (void)definition_import(whole, (Meter){0}, (NetworkFinder){0}, &function);
    function_destroy(function);
}

// The scanner that keeps numbers out of jansson, and the requests and tensors read through it.
#include "daemon/import/infer_request.h"
#include "protocol/tensor_json.h"
#include "tests/testing.h"

#include <string.h>

static Status append(void *text, const void *bytes, size_t count) {
    text_append(text, bytes, count);
    return text_status(text);
}

static Status read_tensor(const char *json, TensorJson *tensor, Text *values) {
    JsonDocument document;
    *tensor = (TensorJson){0};
    Status status = json_document_parse(&document, json, strlen(json));
    if (status == STATUS_OK) status = tensor_json_parse(&document, document.root, tensor);
    if (status == STATUS_OK)
        status = json_array_read(tensor->data, DATATYPE_INT32, shape_count(&tensor->shape),
                                 (Sink){append, values});
    json_document_free(&document);
    return status;
}

TEST(nesting_gives_the_shape) {
    static const char *const tensors[][2] = {
        {"1", "[]"},
        {"[ ]", "[0]"},
        {"[[],[]]", "[2,0]"},
        {" [ [1 ,2] ,\r\n[3,\t4 ] ] ", "[2,2]"},
        {"[[[1],[2]],[[3],[4]]]", "[2,2,1]"},
        {"{\"data\":[1,2,3,4],\"shape\":[4,1]}", "[4,1]"},
    };
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        TensorJson tensor;
        Text values = {0};
        assert_ok(read_tensor(tensors[i][0], &tensor, &values));
        assert_string_equal(shape_text(&tensor.shape).text, tensors[i][1]);
        assert_int_equal(values.size, 4 * shape_count(&tensor.shape));
        assert_memory_equal(values.data, ((int32_t[]){1, 2, 3, 4}), values.size);
        text_free(&values);
    }
}

TEST(malformed_text_is_refused_with_its_place) {
    static const char *const texts[][2] = {
        {"[1,2,]", "element 2"},
        {"[,1]", "element 0"},
        {"[1,2x]", "element 1"},
        {"[1 2]", "comma is missing after element 0"},
        {"[[1][2]]", "comma is missing"},
        {"[[1],]", "trailing comma"},
        {"[[1],[2,3]]", "lengths 1 and 2"},
        {"[1,[2]]", "ragged"},
        {"[[1]", "line 1, column 1"},
        {"{\"data\":[1,\n2000000],\n  ?}", "line 3, column 3"},
        {"{\"data\":1 2}", "line 1, column 11"},
        {"\xFF\xFE[", "UTF-16"},
        {"\x80\4", "pickle"},
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        TensorJson tensor;
        Text values = {0};
        if (read_tensor(texts[i][0], &tensor, &values) == STATUS_OK ||
            !strstr(status_message(), texts[i][1]))
            fail_test("%s: %s", texts[i][0], status_message());
        text_free(&values);
    }
}

TEST(a_long_array_arrives_in_order) {
    enum { COUNT = 10000 };
    Text json = {0};
    for (int i = 0; i < COUNT; i++) text_printf(&json, "%c%d", i ? ',' : '[', i);
    text_append_string(&json, "]");
    TensorJson tensor;
    Text values = {0};
    assert_ok(read_tensor(json.data, &tensor, &values));
    assert_int_equal(values.size, 4 * COUNT);
    for (int32_t i = 0; i < COUNT; i++) assert_memory_equal(values.data + 4 * (size_t)i, &i, 4);
    text_free(&json);
    text_free(&values);
}

static Status parse_repeated(const char *start, const char *piece, size_t count) {
    Text json = {0};
    text_append_string(&json, start);
    for (size_t i = 0; i < count; i++) text_append_string(&json, piece);
    JsonDocument document;
    const Status status = json_document_parse(&document, json.data, json.size);
    json_document_free(&document);
    text_free(&json);
    return status;
}

TEST(the_envelope_is_bounded_in_depth_and_size) {
    assert_int_equal(parse_repeated("", "{\"a\":", 100000), STATUS_BAD_JSON);
    assert_non_null(strstr(status_message(), "deeper"));
    assert_int_equal(parse_repeated("", "[", 100000), STATUS_BAD_JSON);
    assert_int_equal(parse_repeated("[", "{},", MAX_JSON_ENVELOPE / 3 + 1), STATUS_TOO_LARGE);
}

static const char request_text[] =
    "{\"id\":\"[1, \\\"2\",\"inputs\":{\"a\":[[NaN,1]],\"b\":\"kept\",\"c\":{\"shape\":[2],"
    "\"parameters\":{\"binary_data_size\":8}}},\"outputs\":[\"NaN\",\"y\"],\"parameters\":"
    "{\"input.d\":\"e\",\"store.y\":\"f\",\"priority\":1,\"alpha\":0.5,\"binary_data_output\":true}"
    "}";

TEST(a_request_is_sorted_into_its_parts) {
    static const InputSource sources[] = {SOURCE_NUMBERS, SOURCE_RESIDENT, SOURCE_BINARY,
                                          SOURCE_RESIDENT};
    InferRequest request;
    assert_ok(infer_request_parse(&request, REQUEST_CALL,
                                  (JsonSpan){request_text, strchr(request_text, 0)}, (JsonSpan){0},
                                  (Meter){0}));
    assert_string_equal(request.id, "[1, \"2");
    assert_int_equal(request.inference.input_count, COUNT_OF(sources));
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        assert_int_equal(request.inference.inputs[i].source, sources[i]);
    assert_int_equal(request.inference.inputs[2].binary_size, 8);
    assert_int_equal(request.inference.output_count, 2);
    assert_string_equal(request.inference.outputs[0].name, "NaN");
    assert_true(request.inference.outputs[1].binary);
    assert_string_equal(request.inference.stores[0].resident, "f");
    assert_int_equal(json_object_size(request.parameters), 1);
    infer_request_free(&request);
}

// Each copy has its exact size, so that AddressSanitizer sees a read past the end.
static Status parse_changed(size_t size, size_t position, char replacement) {
    char *text = strndup(request_text, size);
    if (position < size) text[position] = replacement;
    InferRequest request;
    const Status status = infer_request_parse(&request, REQUEST_CALL, (JsonSpan){text, text + size},
                                              (JsonSpan){0}, (Meter){0});
    infer_request_free(&request);
    free(text);
    return status;
}

TEST(a_damaged_request_is_the_clients_fault) {
    const size_t size = strlen(request_text);
    for (size_t i = 0; i < size; i++) {
        assert_int_equal(parse_changed(i, size, 0), STATUS_BAD_JSON);
        for (const char *replacement = "[]{}\",:\\-9 \xFF"; *replacement; replacement++)
            assert_in_range(status_http(parse_changed(size, i, *replacement)), 200, 400);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nesting_gives_the_shape),
        cmocka_unit_test(malformed_text_is_refused_with_its_place),
        cmocka_unit_test(a_long_array_arrives_in_order),
        cmocka_unit_test(the_envelope_is_bounded_in_depth_and_size),
        cmocka_unit_test(a_request_is_sorted_into_its_parts),
        cmocka_unit_test(a_damaged_request_is_the_clients_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

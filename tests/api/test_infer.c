// The forms of an inference request. With its default alpha, soft_exponential returns its input.
#include "tests/api/api.h"

#define IDENTITY INFER("soft_exponential")
#define HINGE INFER("squared_hinge_loss")
#define HINGE_GRAD INFER("squared_hinge_loss_grad")
#define HINGE_INPUTS "'inputs':{'y_pred':[0.5,-1],'y_true':[1,1]}"
#define BINARY_X(shape, size)                                                                      \
    "{'name':'x','datatype':'FP32','shape':" #shape ",'parameters':{'binary_data_size':" #size "}" \
    "}"

static const float floats[] = {0.5F, -1, 1, 1};

static const Reply *send_binary(const char *line, const char *json, size_t size,
                                const char *expected) {
    static char body[1024];
    Text text = {0};
    append_requoted(&text, json);
    text_append(&text, floats, size);
    memcpy(body, text.data, text.size);
    text_free(&text);
    return expect(line, NULL, expected, body, strlen(json) + size,
                  {format("Inference-Header-Content-Length: %zu", strlen(json))});
}

TEST(the_standard_request) {
    const char *request =
        "{'id':'a\\'é','inputs':[{'name':'y_true','datatype':'FP32','shape':[2,1],'data':[1,1]},"
        "{'data':[[0.5],[-1]],'shape':[2,1],'datatype':'FP32','name':'y_pred'}],"
        "'outputs':[{'name':'loss'}]}";
    const char *reply = "{'id':'a\\'é','model_name':'squared_hinge_loss','model_version':'1',"
                        "'outputs':[{'name':'loss','datatype':'FP32','shape':[],'data':[2.125]}]}";
    expect_header(expect(HINGE, request, reply), "Content-Type", "application/json");
    expect(INFER("squared_hinge_loss/versions/1"), request, reply);
    expect(HINGE, request, reply, .headers = {"Content-Type: application/octet-stream"});
}

TEST(short_forms_of_an_input) {
    static const char *const forms[][2] = {
        {"3", "'datatype':'FP32','shape':[],'data':[3]"},
        {"[[1,2],[3,4]]", "'datatype':'FP32','shape':[2,2],'data':[1,2,3,4]"},
        {"[[],[]]", "'shape':[2,0],'data':[]"},
        {"{'data':[1,2],'shape':[1,2]}", "'datatype':'FP32','shape':[1,2]"},
        {"{'data':[[1]],'datatype':'float64'}", "'datatype':'FP64','shape':[1,1]"},
        {"{'data':[1.5],'datatype':'bf16'}", "'datatype':'BF16','data':[1.5]"},
        {"[NaN,Infinity,-Infinity]", "'data':['NaN','Infinity','-Infinity']"},
        {"['NaN','Infinity','-Infinity']", "'data':['NaN','Infinity','-Infinity']"},
        {" [ 1E2 ,\r\n\t-2.5e-1 ] ", "'data':[100,-0.25]"},
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        expect(IDENTITY, format("{'inputs':{'x':%s}}", forms[i][0]),
               format("{'outputs':[{%s}]}", forms[i][1]));
    expect(IDENTITY, "\xEF\xBB\xBF{'inputs':{'x':1}}", "{'outputs':[{'data':[1]}]}");
}

TEST(untyped_data_takes_the_type_of_a_typed_input) {
    expect("PUT /v2/tensors/labels?datatype=FP64", "[1]");
    expect(HINGE, "{'inputs':{'y_pred':[0],'y_true':'labels'}}",
           "{'outputs':[{'datatype':'FP64'}]}");
    expect(HINGE_GRAD, "{'inputs':{'y_pred':[0],'y_true':{'datatype':'FP16','data':[1]}}}",
           "{'outputs':[{'name':'loss','datatype':'FP32'},{'datatype':'FP16','data':[-2]}]}");
}

TEST(digitize_keeps_untyped_numbers_exact) {
    expect(INFER("digitize"), "{'inputs':{'x':[16777217],'boundaries':[16777216]}}",
           "{'outputs':[{'datatype':'INT64','data':[1]}]}");
    expect(INFER("digitize"), "{'inputs':{'x':[0.10000000001],'boundaries':[0.1]}}",
           "{'outputs':[{'data':[1]}]}");
    expect(INFER("digitize"),
           "{'inputs':{'x':{'datatype':'FP32','data':[0.1]},'boundaries':[0.1]},"
           "'parameters':{'index_type':'UINT8'}}",
           "{'outputs':[{'datatype':'UINT8','data':[0]}]}");
}

TEST(outputs_come_as_listed) {
    expect(HINGE_GRAD, "{" HINGE_INPUTS ",'outputs':['grad_y_pred']}",
           "{'outputs':[{'name':'grad_y_pred','data':[-0.5,-2]}]}");
    expect(HINGE_GRAD, "{" HINGE_INPUTS ",'outputs':['grad_y_pred',{'name':'loss'}]}",
           "{'outputs':[{'name':'grad_y_pred'},{'name':'loss'}]}");
}

TEST(tritons_reserved_parameters_are_accepted) {
    expect(HINGE, "{" HINGE_INPUTS ",'parameters':{'sequence_id':7,'sequence_start':true,"
                  "'sequence_end':false,'priority':1,'timeout':1000,'triton_x':'y'}}");
}

TEST(binary_data_in_and_out) {
    const Reply *reply = send_binary(
        IDENTITY, "{'inputs':[" BINARY_X([4], 16) "],'parameters':{'binary_data_output':true}}", 16,
        "{'outputs':[{'name':'y','shape':[4],'parameters':{'binary_data_size':16}}]}");
    expect_binary(reply, floats, sizeof floats);
    send_binary(IDENTITY, "{'inputs':[" BINARY_X([0], 0) "]}", 0, "{'outputs':[{'data':[]}]}");
    send_binary(HINGE,
                "{'inputs':{'y_true':{'shape':[2],'parameters':{'binary_data_size':8}},"
                "'y_pred':{'shape':[2],'parameters':{'binary_data_size':8}}}}",
                16, "{'outputs':[{'data':[2.125]}]}");
}

TEST(binary_data_output_covers_only_outputs_that_are_not_listed) {
    const Reply *reply = expect(
        HINGE_GRAD,
        "{" HINGE_INPUTS ",'parameters':{'binary_data_output':true},'outputs':[{'name':'loss'},"
        "{'name':'grad_y_pred','parameters':{'binary_data':true}}]}",
        "{'outputs':[{'data':[2.125]},{'parameters':{'binary_data_size':8}}]}");
    expect_binary(reply, (float[]){-0.5F, -2}, 8);
}

TEST(binary_data_must_have_its_stated_size) {
    send_binary(IDENTITY, "{'inputs':[" BINARY_X([3], 16) "]}", 16, "400: 'x'");
    send_binary(IDENTITY, "{'inputs':[" BINARY_X([4], 16) "]}", 15, "400");
    send_binary(IDENTITY, "{'inputs':[" BINARY_X([3], 12) "]}", 16, "400");
    send_binary(IDENTITY, "{'inputs':[" BINARY_X([4], -1) "]}", 16, "400: binary_data_size");
    expect(IDENTITY, "{'inputs':[" BINARY_X([4], 16) "]}", "400");
    const char *lengths[] = {"1000", "-1", "ten", "99999999999999999999"};
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        expect(IDENTITY, "{'inputs':{'x':1}}", "400: Inference-Header-Content-Length",
               .headers = {format("Inference-Header-Content-Length: %s", lengths[i])});
}

TEST(a_raw_body_is_the_one_unbound_input) {
    const Reply *reply = expect(IDENTITY, NULL, "{'outputs':[{'datatype':'FP32','shape':[4]}]}",
                                BYTES(floats), {RAW_INPUT});
    expect_binary(reply, floats, sizeof floats);
    expect(IDENTITY "?datatype=FP16&shape=2,4", NULL,
           "{'outputs':[{'datatype':'FP16','shape':[2,4]}]}", BYTES(floats), {RAW_INPUT});
    put_tensor("labels", "[1,1,1,1]");
    reply = expect(HINGE "?input.y_true=labels&reduction=sum", BYTES(floats), {RAW_INPUT});
    expect_binary(reply, (float[]){4.25F}, 4);
    expect(IDENTITY "?store.y=kept", NULL, "{'outputs':[]}", BYTES(floats), {RAW_INPUT});
    expect_tensor_bytes("kept", floats, sizeof floats);

    expect(HINGE, NULL, "400: y_true", BYTES(floats), {RAW_INPUT});
    expect(IDENTITY "?shape=5", NULL, "400", BYTES(floats), {RAW_INPUT});
    expect(IDENTITY "?alpah=1", NULL, "400 bad_parameter: alpha", BYTES(floats), {RAW_INPUT});
    expect(IDENTITY, NULL, "400", floats, 7, {RAW_INPUT});
}

TEST(a_query_beside_json_may_hold_anything_but_parameters) {
    const char *x = "{'inputs':{'x':[1]}}";
    expect(IDENTITY "?trace=1", x);
    expect(IDENTITY "?alpha=1", x, "400 bad_parameter: 'alpha'");
    expect(IDENTITY "?store.y=kept", x, "400 bad_parameter: 'store.y'");
    expect(INFER("optimizer_step") "?expected_step=7", x, "400 bad_parameter: 'expected_step'");
}

TEST(a_step_takes_no_raw_body) {
    expect("POST /v2/optimizers/o/step", NULL, "400 bad_request: no raw body", BYTES(floats),
           {RAW_INPUT});
}

TEST(any_byte_but_zero_is_true) {
    expect("PUT /v2/tensors/flags?datatype=BOOL&format=raw", NULL, NULL, "\2\1\0", 3);
    for (const char *const *type = (const char *[]){"FP32", "INT32", NULL}; *type; type++)
        expect(INFER("cast"),
               format("{'inputs':{'x':'flags'},'parameters':{'datatype':'%s'}}", *type),
               "{'outputs':[{'data':[1,1,0]}]}");
}

TEST(a_large_raw_body_comes_back_whole) {
    enum { COUNT = (3 << 20) + 1 };
    static float values[COUNT];
    for (size_t i = 0; i < COUNT; i++) values[i] = (float)i;
    expect_binary(expect(IDENTITY, BYTES(values), {RAW_INPUT}), values, sizeof values);
}

TEST(resident_inputs_and_stored_outputs) {
    put_tensor("labels", "[1,1]");
    expect(HINGE_GRAD,
           "{'inputs':{'y_pred':[0.5,-1]},"
           "'parameters':{'input.y_true':'labels','store.grad_y_pred':'g'}}",
           "{'outputs':[{'name':'loss','data':[2.125]}]}");
    expect_tensor("g", "[-0.5,-2]");
    expect(HINGE, "{" HINGE_INPUTS ",'parameters':{'store.loss':'g'},'outputs':['loss']}",
           "{'outputs':[{'data':[2.125]}]}");
    expect("GET /v2/tensors/g", NULL, "{'shape':[],'data':[2.125]}");
    expect(HINGE, "{'inputs':{'y_pred':'labels','y_true':'labels'}}", "{'outputs':[{'data':[0]}]}");
}

TEST(outputs_may_be_stored_over_the_inputs) {
    put_tensor("p", "[1,-2]");
    put_tensor("m", "[0,0]");
    put_tensor("v", "[0,0]");
    expect(INFER("adam_step"),
           "{'inputs':{'params':'p','grad':[0.5,-1],'m':'m','v':'v'},'parameters':{'lr':0.1,"
           "'store.new_params':'p','store.new_m':'m','store.new_v':'v'}}",
           "{'outputs':[]}");
    expect_tensor("p", "[0.9,-1.9]");
    expect_tensor("m", "[0.05,-0.1]");
    expect_tensor("v", "[0.00025,0.001]");
}

TEST(a_fault_in_resident_data_stores_nothing) {
    put_tensor("edges", "[1,3,2]");
    put_tensor("bins", "[7]");
    expect(INFER("digitize"),
           "{'inputs':{'x':[1],'boundaries':'edges'},'parameters':{'store.y':'bins'}}",
           "400 bad_data: boundaries");
    expect(INFER("cross_entropy"), "{'inputs':{'y_pred':[[1,2]],'y_true':[2]}}", "400: y_true");
    expect(INFER("digitize"), "{'inputs':{'x':[1],'boundaries':[0]}}",
           "{'outputs':[{'data':[1]}]}");
}

TEST(bad_values_are_refused_by_name) {
    static const char *const values[][2] = {
        {"[1,null]", "bad_data: 'x': element 1"},
        {"[1,1e39]", "bad_data: 1e39 does not fit FP32"},
        {"[1,'2']", "bad_data: 'x'"},
        {"[1 2]", "bad_json: 'x'"},
        {"[[1],2]", "bad_shape: 'x'"},
        {"[[[[[[[[[1]]]]]]]]]", "bad_shape: 'x'"},
        {"null", "bad_data: 'x'"},
        {"''", "bad_name: 'x'"},
        {"{'shape':[1]}", "bad_request: 'x'"},
        {"{'data':[1],'dtype':'FP32'}", "bad_parameter: datatype"},
        {"{'data':[1],'datatype':'BYTES'}", "bad_datatype: FP32"},
        {"{'data':[1],'datatype':'INT32'}", "bad_datatype: 'x'"},
        {"{'data':[[1,2]],'shape':[2,1]}", "shape_mismatch: 'x'"},
    };
    for (size_t i = 0; i < COUNT_OF(values); i++)
        expect(IDENTITY, format("{'inputs':{'x':%s},'parameters':{'store.y':'y'}}", values[i][0]),
               format("400 %s", values[i][1]));
}

TEST(bad_requests_are_refused_by_name) {
    static const char *const requests[][2] = {
        {"", "400 bad_json: empty"},
        {"{'id':'\\u0000'}", "400 bad_json: cannot hold"},
        {"{'inputs':\n{'y_pred':1,}}", "400 bad_json: line 2"},
        {"{'inputs':{'y_pred':1,'y_pred':1}}", "400 bad_json: duplicate"},
        {"[1,2]", "400 bad_request: inputs"},
        {"{}", "400 missing_input: y_pred"},
        {"{'input':{}}", "400 bad_parameter: inputs"},
        {"{'inputs':[{'data':[1]}]}", "400 bad_request: name"},
        {"{'inputs':{'y_pred':1,'y_true':1,'z':1}}", "400: 'z'"},
        {"{'inputs':{'y_pred':1,'y_true':'absent'}}", "404 not_found: absent"},
        {"{'inputs':{'y_pred':{'datatype':'FP64','data':1},'y_true':{'datatype':'FP32','data':1}}}",
         "400 bad_datatype: y_true"},
        {"{" HINGE_INPUTS ",'outputs':['los']}", "400: loss"},
        {"{" HINGE_INPUTS ",'outputs':'loss'}", "400 bad_request: outputs"},
        {"{" HINGE_INPUTS ",'parameters':{'reduction':'avg'}}", "400 bad_parameter: mean"},
        {"{" HINGE_INPUTS ",'parameters':{'input.y_true':'labels'}}", "400: y_true"},
        {"{" HINGE_INPUTS ",'parameters':{'store.los':'labels'}}", "400: los"},
        {"{" HINGE_INPUTS ",'parameters':{'store.loss':'a\\nb'}}", "400 bad_name: store.loss"},
    };
    put_tensor("labels", "[1,1]");
    for (size_t i = 0; i < COUNT_OF(requests); i++) expect(HINGE, requests[i][0], requests[i][1]);
    expect(INFER("hinge"), "{}", "404 not_found: hinge");
    expect(INFER("squared_hinge_loss/versions/2"), "{" HINGE_INPUTS "}", "404");
}

TEST(parameters_that_change_no_result_are_accepted) {
    expect(INFER("relu"),
           "{'id':null,'model_name':'relu','parameters':{'content_type':'pd','headers':null},"
           "'inputs':[{'name':'x','datatype':'FP32','shape':[2,1],'data':[-1,2],"
           "'parameters':{'content_type':'np','headers':{'a':'b'},'binary_data':false}}],"
           "'outputs':[{'name':'y','parameters':{'content_type':'np','headers':null,'"
           "classification':0}}]}",
           "{'outputs':[{'shape':[2,1],'data':[0,2]}]}");
}

TEST(parameters_that_might_change_the_result_are_refused) {
    expect(INFER("relu"),
           "{'inputs':{'x':[1]},'outputs':[{'name':'y','parameters':{'classification':2}}]}",
           "400 unsupported: classification");
    expect(INFER("relu"),
           "{'inputs':{'x':[1]},'outputs':[{'name':'y','parameters':{'binary_dta':true}}]}",
           "400 bad_parameter: binary_dta");
    expect(INFER("softmax"), "{'inputs':{'x':{'data':[1],'parameters':{'axis':0}}}}",
           "400 bad_parameter: axis");
    expect(INFER("softmax"), "{'inputs':{'x':[1]},'parameters':{'content_type':'np','axsi':0}}",
           "400 bad_parameter: axsi");
}

TEST(usual_mistakes_in_json_are_named) {
    static const char *const cases[][2] = {
        {"// note\n{\"inputs\":{\"x\":[1]}}", "400 bad_json: no comments"},
        {"```json\n{\"inputs\":{\"x\":[1]}}\n```", "400 bad_json: Markdown"},
        {"{'inputs':{'x':[1]}}", "400 bad_json: double quotes"},
        {"{\"inputs\":{\"x\":[1]},\n}", "400 bad_json: line 2, column 1: a trailing comma"},
        {"{\"inputs\":{\"x\":[[\"1.5\"]]}}", "400 bad_data: '1.5' is a string"},
        {"{\"inputs\":{\"x\":{\"shape\":[\"1\"],\"data\":[1]}}}", "400 bad_shape: is a string"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect(INFER("relu"), NULL, cases[i][1], cases[i][0], strlen(cases[i][0]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(the_standard_request),
        api_test(short_forms_of_an_input),
        api_test(untyped_data_takes_the_type_of_a_typed_input),
        api_test(digitize_keeps_untyped_numbers_exact),
        api_test(outputs_come_as_listed),
        api_test(tritons_reserved_parameters_are_accepted),
        api_test(binary_data_in_and_out),
        api_test(binary_data_output_covers_only_outputs_that_are_not_listed),
        api_test(binary_data_must_have_its_stated_size),
        api_test(a_raw_body_is_the_one_unbound_input),
        api_test(a_query_beside_json_may_hold_anything_but_parameters),
        api_test(a_step_takes_no_raw_body),
        api_test(any_byte_but_zero_is_true),
        api_test(a_large_raw_body_comes_back_whole),
        api_test(resident_inputs_and_stored_outputs),
        api_test(outputs_may_be_stored_over_the_inputs),
        api_test(a_fault_in_resident_data_stores_nothing),
        api_test(bad_values_are_refused_by_name),
        api_test(bad_requests_are_refused_by_name),
        api_test(parameters_that_change_no_result_are_accepted),
        api_test(parameters_that_might_change_the_result_are_refused),
        api_test(usual_mistakes_in_json_are_named),
    };
    return run_api_tests(tests);
}

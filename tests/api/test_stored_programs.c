#include "tests/api/api.h"
#include "tests/api/steps.h"

#define NET "/v2/models/net"
#define X "{'name':'x','datatype':'FP32','shape':[-1,2]}"
#define LAYER OP("linear", "'x':'x','weight':'w'", "'y':'scores'")
#define CLASSIFIER                                                                                 \
    "{'inputs':[" X "],'steps':[" LAYER                                                            \
    "," UNARY("argmax", "scores", "class") "],'outputs':['scores','class']}"

static void store_classifier(void) {
    put_tensor("w", "[[1,0],[0,1],[1,1]]");
    expect("PUT " NET, CLASSIFIER);
}

TEST(it_is_a_model_like_any_other) {
    store_classifier();
    expect("GET " NET "/versions/1", NULL,
           "{'name':'net','inputs':[" X
           "],'outputs':[{'name':'scores','datatype':'FP32','shape':[-1,3]},"
           "{'name':'class','datatype':'INT64','shape':[-1]}]}");
    expect("GET " NET "/config", NULL,
           "{'max_batch_size':0,'input':[{'data_type':'TYPE_FP32','dims':[-1,2]}]}");
    expect("GET " NET "/ready", NULL, "{'ready':true}");
    expect("GET " NET "/program", NULL, CLASSIFIER);
    assert_non_null(strstr(expect("POST /v2/repository/index")->body.data, "\"net\""));
    expect(INFER("net"), "{'inputs':{'x':[[2,-1],[1,3]]}}",
           "{'model_name':'net','outputs':[{'data':[2,-1,1,1,3,4]},{'data':[0,2]}]}");
    expect(INFER("net"), "{'inputs':{'x':[[2,-1]]},'outputs':['class']}",
           "{'outputs':[{'name':'class'}]}");
    expect(INFER("net"), "{'inputs':{'x':[[2,-1]]},'parameters':{'store.scores':'s'}}",
           "{'outputs':[{'name':'class'}]}");
    expect("GET " NET "/stats", NULL, "{'model_stats':[{'name':'net','inference_count':3}]}");
    expect("DELETE " NET);
    expect("GET " NET, NULL, "404 not_found");
    expect("DELETE " NET, NULL, "404 not_found");
}

TEST(a_raw_body_takes_the_declared_type_and_shape) {
    static const float x[] = {2, -1, 1, 3};
    store_classifier();
    expect(INFER("net"), NULL, "{'outputs':[{'shape':[2,3]},{'shape':[2]}]}", BYTES(x),
           {RAW_INPUT});
    expect(INFER("net"), NULL, "400 shape_mismatch", x, 12, {RAW_INPUT});
}

TEST(calls_must_fit_the_declaration) {
    store_classifier();
    expect(INFER("net"), "{'inputs':{'x':[1,2]}}", "400 shape_mismatch: takes FP32 [-1,2]");
    expect(INFER("net"), "{'inputs':{'x':{'datatype':'FP64','data':[[1,2]]}}}", "400 bad_datatype");
    expect(INFER("net"), "{}", "400 missing_input: 'x'");
    expect(INFER("net"), "{'inputs':{'x':[[1,2]],'w':[[1,2]]}}", "400: unknown input 'w'");
    expect(INFER("net"), "{'inputs':{'x':[[1,2]]},'outputs':['w']}", "400: no output 'w'");
    expect(INFER("net"), "{'inputs':{'x':[[1,2]]},'steps':[]}", "400: steps");
}

TEST(it_holds_its_tensors_and_follows_their_values) {
    store_classifier();
    expect("DELETE /v2/tensors/w", NULL, "409 conflict: stored program");
    expect("PUT /v2/tensors/w", "[[1,0]]", "409 conflict");
    for (int i = 0; i < 6; i++) {
        put_tensor("w", format("[[%d,0],[0,1],[0,0]]", i));
        expect(INFER("net"), "{'inputs':{'x':[[1,2]]}}",
               format("{'outputs':[{'data':[%d,2,0]},{}]}", i));
    }
    expect("PUT " NET, "{'inputs':[" X "],'steps':[" UNARY("relu", "x", "y") "]}",
           "{'outputs':[{'name':'y'}]}");
    expect("DELETE /v2/tensors/w");
}

TEST(parameters_are_defaults) {
    put_tensor("w", "[8,-16]");
    expect("PUT /v2/optimizers/opt", HALVING);
    expect("PUT " NET, "{'steps':[" SHRINK
                       "],'outputs':['loss'],'parameters':{'repeat':2,'store.squares':'last'}}");
    expect(INFER("net"), "", "{'parameters':{'step':2},'outputs':[{'data':[40.0]}]}");
    expect_tensor("last", "[16,64]");
    expect(INFER("net"), "{'parameters':{'repeat':1,'lr':2}}", "{'parameters':{'step':3}}");
    expect_tensor("w", "[-2,4]");
    expect("DELETE /v2/optimizers/opt");
    expect(INFER("net"), "{}", "404 not_found: optimizer");
}

TEST(a_free_dimension_may_have_only_one_length_that_fits) {
    put_tensor("labels", "[1,1,1,1,1,1,1,1,1,1,1]");
    expect("PUT " NET,
           "{'inputs':[{'name':'x','datatype':'FP32','shape':[-1]}],'steps':[" BINARY(
               "add", "x", "labels", "y") "]}",
           "{'outputs':[{'shape':[11]}]}");
}

TEST(one_dimension_that_cannot_vary_does_not_fix_the_others) {
    put_tensor("w", "[1,1]");
    expect("PUT " NET,
           "{'inputs':[{'name':'x','datatype':'FP32','shape':[-1]},"
           "{'name':'z','datatype':'FP32','shape':[-1]}],"
           "'steps':[" UNARY("relu", "z", "a") "," BINARY("add", "x", "w", "b") "]}",
           "{'outputs':[{'name':'a','shape':[-1]},{'name':'b'}]}");
}

#define DECLARED(name, shape) "{'name':'" name "','datatype':'FP32','shape':[" shape "]}"
#define RESHAPE(x, shape, y) OP_WITH("reshape", "'x':'" x "'", "'y':'" y "'", "'shape':[" shape "]")
#define SQUARE OP("linear", "'x':'x','weight':'x'", "'y':'square'")

TEST(a_program_that_no_call_could_run_is_refused) {
    static const char *const cases[][3] = {
        {"-1,1", SQUARE "," RESHAPE("square", "8", "y"), "400 shape_mismatch: step 1 (reshape)"},
        {"-1",
         UNARY("glu", "x", "half") "," OP("mse_loss", "'y_pred':'x','y_true':'half'", "'loss':'y'"),
         "400 shape_mismatch: 2 times the other"},
        {"-1",
         OP("histogram", "'x':[1],'boundaries':'x'", "'counts':'c'") "," RESHAPE("c", "0", "y"),
         "400 shape_mismatch"},
        {"1",
         OP_WITH("cast", "'x':{'datatype':'UINT8','data':[300]}", "'y':'y'",
                 "'datatype':'FP32'") "," BINARY("add", "x", "y", "y"),
         "400 bad_data: step 0 (cast): input 'x'"},
        {"1", OP("add", "'a':'x','b':[null]", "'y':'y'"), "400 bad_data: step 0 (add): input 'b'"},
        {"-1", OP("add", "'a':'x','b':[1e60]", "'y':'y'"), "400 bad_data: step 0 (add): input 'b'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect(
            "PUT " NET,
            format("{'inputs':[" DECLARED("x", "%s") "],'steps':[%s]}", cases[i][0], cases[i][1]),
            cases[i][2]);
}

TEST(free_dimensions_are_never_guessed) {
    static const char *const cases[][3] = {
        {DECLARED("x", "-1,768"), RESHAPE("x", "-1,197,768", "y"), "[-1,197,768]"},
        {DECLARED("x", "-1,-1,-1,-1,-1"), UNARY("relu", "x", "y"), "[-1,-1,-1,-1,-1]"},
        {DECLARED("x", "-1,7,-1"), UNARY("argmax", "x", "y"), "[-1,7]"},
        {DECLARED("x", "-1,-1"), OP("linear", "'x':'x','weight':'w'", "'y':'y'"), "[-1,3]"},
        {DECLARED("x", "-1,2") "," DECLARED("z", "-1"),
         UNARY("relu", "x", "y") "," RESHAPE("x", "-1", "flat") "," BINARY(
             "add", "flat", "z", "sum") "," RESHAPE("sum", "2,13", "fixed"),
         "[13,2]"},
        {DECLARED("x", "-1"), OP("histogram", "'x':'w','boundaries':'x'", "'counts':'y'"), "[-1]"},
        {DECLARED("x", "-1"),
         OP("histogram", "'x':'w','boundaries':'x'",
            "'counts':'c'") "," RESHAPE("c", "5", "fixed") "," UNARY("relu", "x", "y"),
         "[4]"},
        {DECLARED("x", "-1,1"),
         SQUARE "," RESHAPE("square", "9", "fixed") "," UNARY("relu", "x", "y"), "[3,1]"},
    };
    put_tensor("w", "[[1,0],[0,1],[1,1]]");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect("PUT " NET,
               format("{'inputs':[%s],'steps':[%s],'outputs':['y']}", cases[i][0], cases[i][1]),
               format("{'outputs':[{'shape':%s}]}", cases[i][2]));
    expect("PUT " NET, "{'inputs':[" X "],'steps':[" RESHAPE("x", "7", "y") "]}",
           "400 shape_mismatch: step 0 (reshape)");
    expect("PUT " NET, "{'inputs':[" X "],'steps':[" RESHAPE("x", "-1,3,2", "y") "]}");
    expect(INFER("net"), "{'inputs':{'x':[[1,2],[3,4],[5,6]]}}", "{'outputs':[{'shape':[1,3,2]}]}");
    expect(INFER("net"), "{'inputs':{'x':[[1,2]]}}", "400 shape_mismatch: step 0 (reshape)");
}

TEST(a_bad_definition_leaves_the_last) {
    store_classifier();
    expect("PUT /v2/models/relu", CLASSIFIER, "409 conflict: built-in");
    expect("DELETE /v2/models/relu", NULL, "409 conflict: built-in");
    expect("PUT " NET,
           "{'inputs':[{'name':'x','datatype':'FP32','shape':[-1,5]}],'steps':[" LAYER "]}",
           "400 shape_mismatch: step 0 (linear)");
    expect("PUT " NET, "{'inputs':[{'name':'x','shape':[1]}],'steps':[" LAYER "]}",
           "400: 'datatype'");
    expect("PUT " NET, "{'steps':[" LAYER "]}", "400 bad_program: step 0 (linear): 'x'");
    expect("PUT " NET, "{'steps':[" SHRINK "]}", "404 not_found: step 2");
    expect("PUT /v2/optimizers/opt", HALVING);
    expect("PUT " NET, "{'steps':[" SHRINK "],'parameters':{'rate':1}}", "400 bad_parameter: rate");
    expect("PUT " NET, "", "400 bad_json");
    expect("GET " NET "/program", NULL, CLASSIFIER);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(it_is_a_model_like_any_other),
        api_test(a_raw_body_takes_the_declared_type_and_shape),
        api_test(calls_must_fit_the_declaration),
        api_test(it_holds_its_tensors_and_follows_their_values),
        api_test(parameters_are_defaults),
        api_test(a_free_dimension_may_have_only_one_length_that_fits),
        api_test(one_dimension_that_cannot_vary_does_not_fix_the_others),
        api_test(a_program_that_no_call_could_run_is_refused),
        api_test(free_dimensions_are_never_guessed),
        api_test(a_bad_definition_leaves_the_last),
    };
    return run_api_tests(tests);
}

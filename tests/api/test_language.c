// How steps combine: mixed types, broadcasting, numbered inputs and the `gradients` step. Each op's
// own results are in tests/unit/test_catalogue.c.
#include "tests/api/api.h"
#include "tests/api/steps.h"

#include <signal.h>
#include <stdio.h>

// clang-format off
#define TYPED(datatype, data) "{'datatype':'" datatype "','data':" data "}"
#define DECLARED(name, shape) "{'name':'" name "','datatype':'FP32','shape':[" shape "]}"
#define GRADIENT(loss, x, y) OP("gradients", "'loss':'" loss "','x0':'" x "'", "'y0':'" y "'")
#define CUBES UNARY("square", "w", "s") "," BINARY("mul", "s", "w", "c") "," UNARY("sum", "c", "loss")

TEST(untyped_numbers_and_integers_follow_their_partners) {
    static const char *const cases[][4] = {
        {"add", "'a':" TYPED("INT8", "[1,2]") ",'b':3", "INT8", "[4,5]"},
        {"add", "'a':" TYPED("INT8", "[1,2]") ",'b':[2.00,1e1]", "INT8", "[3,12]"},
        {"add", "'a':" TYPED("INT8", "[1,2]") ",'b':[1.0,2.05]", "FP32", "[2,4.05]"},
        {"sub", "'a':5.0e-1,'b':" TYPED("UINT8", "[1]"), "FP32", "[-0.5]"},
        {"minimum", "'a':" TYPED("INT64", "[1]") ",'b':Infinity", "FP32", "[1]"},
        {"div", "'a':" TYPED("INT64", "[7]") ",'b':2", "FP32", "[3.5]"},
        {"div", "'a':" TYPED("INT32", "[7]") ",'b':" TYPED("FP64", "2"), "FP64", "[3.5]"},
        {"mul", "'a':" TYPED("FP16", "[3]") ",'b':0.5", "FP16", "[1.5]"},
        {"div", "'a':" TYPED("FP16", "[25008]") ",'b':" TYPED("INT64", "100032"), "FP16", "[0.25]"},
        {"mul", "'a':" TYPED("INT32", "[100032]") ",'b':" TYPED("FP16", "[0,0.0078125]"), "FP16", "[0,781.5]"},
        {"mul", "'a':[true,false],'b':" TYPED("BF16", "3"), "BF16", "[3,0]"},
        {"mul", "'a':[true,false],'b':" TYPED("INT16", "3"), "INT16", "[3,0]"},
        {"sub", "'a':1,'b':[true,false]", "FP32", "[0,1]"},
        {"sqrt", "'x':" TYPED("INT64", "[9]"), "FP32", "[3]"},
        {"mean", "'x':[true,false]", "FP32", "[0.5]"},
        {"sum", "'x':[true,true]", "INT64", "[2]"},
        {"lt", "'a':" TYPED("INT64", "[1,2]") ",'b':1.5", "BOOL", "[true,false]"},
        {"where", "'condition':[300,0],'a':" TYPED("UINT8", "7") ",'b':0", "UINT8", "[7,0]"},
        {"clamp", "'x':" TYPED("INT64", "[0,9]") "},'parameters':{'max':2.5", "FP32", "[0,2.5]"},
        {"clamp", "'x':" TYPED("UINT8", "[0,9]") "},'parameters':{'min':-5,'max':300", "UINT8", "[0,9]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect(format(INFER("%s"), cases[i][0]), format("{'inputs':{%s}}", cases[i][1]),
               format("{'outputs':[{'datatype':'%s','data':%s}]}", cases[i][2], cases[i][3]));
}

TEST(integers_are_exact_to_the_last_bit) {
    expect(INFER("gt"), "{'inputs':{'a':" TYPED("UINT64", "[18446744073709551615,1]") ",'b':18446744073709551614}}",
           "{'outputs':[{'data':[true,false]}]}");
    expect(INFER("amax"), "{'inputs':{'x':" TYPED("INT64", "[9007199254740992,9007199254740993]") "}}",
           "{'outputs':[{'data':[9007199254740993]}]}");
}

TEST(what_does_not_fit_is_refused_by_name) {
    static const char *const cases[][4] = {
        {"add", "'a':[1,2],'b':[1,2,3]", "", "shape_mismatch: do not broadcast"},
        {"where", "'condition':[1,0],'a':1,'b':[1,2,3]", "", "shape_mismatch: input 'b'"},
        {"mse_loss", "'y_pred':[1,2],'y_true':[[1],[2]]", "", "shape_mismatch: input 'y_true'"},
        {"add", "'a':" TYPED("FP16", "1") ",'b':" TYPED("FP32", "1"), "", "bad_datatype: one type"},
        {"neg", "'x':[true]", "", "bad_datatype: input 'x'"},
        {"clamp", "'x':1", "", "bad_parameter: needs 'min' or 'max'"},
        {"clamp", "'x':1,'min':0", "'min':0", "bad_parameter: as an input and as a parameter"},
        {"sum", "'x':[[1]]", "'dim':[0,-2]", "bad_parameter: twice"},
        {"sum", "'x':[[1]]", "'dim':[0,2]", "bad_parameter: 'dim' is 2"},
        {"sum", "'x':[[1]]", "'dim':0.5", "bad_parameter: whole number"},
        {"sum", "'x':[[1]]", "'dim':'0,0,0,0,0,0,0,0,0'", "bad_parameter: up to 8"},
        {"amax", "'x':[]", "", "bad_shape: empty"},
        {"topk", "'x':[1,2]", "'k':3", "bad_parameter: 'k' is 3"},
        {"permute", "'x':[[1]]", "'dims':[0]", "bad_parameter: lists 1"},
        {"slice", "'x':[1]", "'step':0", "bad_parameter: at least 1"},
        {"expand", "'x':[1,2]", "'shape':[3]", "shape_mismatch: does not broadcast"},
        {"expand", "'x':[1,2]", "'shape':[-1,2]", "shape_mismatch: does not broadcast"},
        {"expand", "'x':[1,2]", "'shape':[70368744177664,-1]", "bad_shape: too large"},
        {"unsqueeze", "'x':[1]", "'dim':[0,1,2,3,4,5,6,7]", "bad_shape: at most 8"},
        {"concat", "'x0':[[1]],'x1':[[1,2]]", "", "shape_mismatch: input 'x1'"},
        {"arange", "", "'end':1,'step':0", "bad_parameter: does not lead"},
        {"arange", "", "'end':1e300", "bad_shape: too large"},
        {"arange", "", "'end':300,'datatype':'UINT8'", "bad_parameter: does not hold"},
        {"index_copy", "'x':[1],'index':[1],'source':[2]", "", "bad_data: input 'index': element 0"},
        {"scatter_add", "'x':[1],'index':[0,-1],'src':[2,3]", "", "bad_data: input 'index': element 1"},
        {"scatter_add", "'x':[1],'index':[0],'src':[2,3]", "", "shape_mismatch: input 'src'"},
        {"embedding", "'x':[0,1],'weight':[[1]]", "", "bad_data: input 'x': element 1"},
        {"matmul", "'a':[[1,2]],'b':[[1,2]]", "", "shape_mismatch: as many columns"},
        {"layer_norm", "'x':[[1,2]],'weight':[1]", "", "shape_mismatch: input 'weight'"},
        {"attention", "'query':[[1]],'key':[[1]],'value':[[1]],'attn_mask':[true,true]", "", "shape_mismatch: 'attn_mask'"},
        {"digitize", "'x':[[1,2]],'boundaries':[[1]]", "", "shape_mismatch: input 'boundaries'"},
        {"histogram", "'x':[[1,2]],'boundaries':[[5,6],[2,1]]", "", "bad_data: element 3 is below"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect(format(INFER("%s"), cases[i][0]),
               format("{'inputs':{%s},'parameters':{%s}}", cases[i][1], cases[i][2]), format("400 %s", cases[i][3]));
}

TEST(quantiles_take_so_many_columns) {
    const char *const request = "{'inputs':{'x':'wide'},'parameters':{'dim':0,'count':0}}";
    expect("PUT /v2/tensors/wide?shape=1,16384&fill=1");
    expect(INFER("quantile_boundaries"), request, "{'outputs':[{'shape':[16384,0]}]}");
    expect("PUT /v2/tensors/wide?shape=1,16385&fill=1");
    expect(INFER("quantile_boundaries"), request, "400 bad_shape: the limit is 16384");
}

TEST(a_step_joins_any_number_of_pieces) {
    put_tensor("w", "[1,2]");
    expect(RUN, "{'steps':[" OP("concat", "'x6':'w','x0':[0],'x1':[],'x2':'w','x3':[3],'x4':[4],'x5':[true]", "'y':'all'") ","
                UNARY("square", "all", "squares") "," UNARY("sum", "squares", "loss") ","
                GRADIENT("loss", "w", "slope") "],'outputs':['all','slope']}",
           "{'outputs':[{'data':[0,1,2,3,4,1,1,2]},{'data':[4,8]}]}");
    expect(RUN, "{'steps':[" OP("concat", "'x0':[0],'x1':[0],'x2':[0],'x3':[0],'x4':[0],'x5':[[0]]", "") "]}",
           "400 shape_mismatch: step 0 (concat): input 'x5'");
    expect(RUN, "{'steps':[" OP("concat", "'x0':[0],'x99999999999999999999':[0]", "") "]}", "400 bad_program: no gaps");
}

TEST(gradients_are_values_that_later_steps_differentiate) {
    put_tensor("w", "[1,2]");
    expect(RUN, "{'steps':[" CUBES ",{'op':'gradients','inputs':{'loss':'loss','x0':'w','x1':'s'}},"
                UNARY("sum", "y0", "total") "," GRADIENT("total", "w", "second") "],'outputs':['y0','y1','second']}",
           "{'outputs':[{'data':[3,12]},{'data':[1,2]},{'data':[6,12]}]}");
    expect("PUT /v2/optimizers/opt", "{'params':['w'],'algorithm':'sgd','lr':1}");
    expect(RUN, "{'steps':[" CUBES "," GRADIENT("loss", "w", "g") "," UNARY("sum", "g", "total") "," MINIMIZE("total") "]}");
    expect_tensor("w", "[-5,-10]");
}

TEST(a_tensor_under_two_names_has_one_gradient) {
    put_tensor("w", "3");
    expect(RUN, "{'inputs':{'v':'w'},'steps':[" BINARY("mul", "w", "v", "loss") "," GRADIENT("loss", "v", "g") "]}",
           "{'outputs':[{'data':[6]}]}");
}

TEST(a_gradient_that_cannot_be_given_is_refused) {
    static const char *const cases[][2] = {
        {GRADIENT("w", "w", "g"), "bad_program: step 0 (gradients): the loss 'w' is FP32 [2]"},
        {OP("gradients", "'x0':'w'", ""), "missing_input: 'loss'"},
        {CUBES "," OP("gradients", "'loss':'loss'", ""), "missing_input: 'x0'"},
        {CUBES "," OP("gradients", "'loss':'loss','x0':'w'", "'y1':'g'"), "bad_program: no output 'y1'"},
        {CUBES "," UNARY("argmax", "w", "i") "," GRADIENT("loss", "i", "g"), "bad_datatype: only floats"},
        {CUBES "," UNARY("detach", "loss", "d") "," GRADIENT("d", "w", "g"), "bad_program: does not depend on input 'x0'"},
        {UNARY("relu", "w", "r") "," UNARY("sum", "r", "a") "," GRADIENT("a", "w", "g") "," UNARY("sum", "g", "b") ","
         GRADIENT("b", "w", "h"), "bad_program: step 4 (gradients): step 0 (relu): input 'x' is being trained, and relu has no second"},
    };
    put_tensor("w", "[1,2]");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect(RUN, format("{'steps':[%s]}", cases[i][0]), format("400 %s", cases[i][1]));
}

static void expect_repeated(const char *step, size_t count, const char *expected) {
    Text text = {0};
    text_append_string(&text, "{'steps':[" UNARY("sin", "w", "y"));
    for (size_t i = 0; i < count; i++) text_printf(&text, ",%s", step);
    text_append(&text, "]}", sizeof "]}");
    expect(RUN, text.data, expected);
    text_free(&text);
}

TEST(gradients_cannot_grow_a_program_without_bound) {
    put_tensor("w", "0");
    expect_repeated(GRADIENT("y", "w", "g"), 256, "{'outputs':[{'data':[1]}]}");
    expect_repeated(GRADIENT("y", "w", "g"), 257, "413 too_large: the limit is 256");
    expect_repeated(UNARY("tanh", "y", "y") "," GRADIENT("y", "w", "y"), 100, "413 too_large: over 65536 operations");
}

TEST(free_dimensions_broadcast_without_being_guessed) {
    static const char *const cases[][3] = {
        {DECLARED("a", "-1,1") "," DECLARED("b", "3"), BINARY("sub", "a", "b", "y"), "[-1,3]"},
        {DECLARED("a", "-1") "," DECLARED("b", "3"), BINARY("sub", "a", "b", "y"), "[3]"},
        {DECLARED("a", "-1,2"), OP_WITH("sum", "'x':'a'", "'y':'y'", "'dim':0,'keepdim':true"), "[1,2]"},
        {DECLARED("a", "-1,2"), OP_WITH("slice", "'x':'a'", "'y':'y'", "'end':3"), "[-1,2]"},
        {DECLARED("a", "-1,2") "," DECLARED("b", "3,-1"), OP("concat", "'x0':'b','x1':'a'", "'y':'y'"), "[-1,2]"},
        {DECLARED("a", "-1,2,-1") "," DECLARED("b", "4,5"), BINARY("matmul", "a", "b", "y"), "[-1,2,5]"},
        {DECLARED("a", "-1,-1,4"), OP_WITH("attention", "'query':'a','key':'a','value':'a'", "'y':'y'", "'is_causal':true"), "[-1,-1,4]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *definition = format("{'inputs':[%s],'steps':[%s]}", cases[i][0], cases[i][1]);
        const char *outputs = format("{'outputs':[{'name':'y','datatype':'FP32','shape':%s}]}", cases[i][2]);
        expect("PUT /v2/models/net", definition, outputs);
        expect("POST /v2/check", definition, outputs);
    }
    expect("PUT /v2/models/net", "{'inputs':[" DECLARED("a", "-1") "," DECLARED("b", "-1") "],'steps':[" BINARY("sub", "a", "b", "y") "]}");
    expect(INFER("net"), "{'inputs':{'a':[5],'b':[1,2]}}", "{'outputs':[{'data':[4,3]}]}");
    expect("PUT /v2/models/net", "{'inputs':[" DECLARED("a", "-1,1") "],'steps':[" UNARY("squeeze", "a", "y") "]}",
           "400 bad_shape: rank would depend");
}

TEST(a_check_reads_no_tensor) {
    put_tensor("w", "[1,2]");
    expect("POST /v2/check", "{'steps':[" UNARY("exp", "w", "y") "]}", "400 bad_program: step 0 (exp): 'w'");
    expect("POST /v2/check", "{'inputs':[" DECLARED("w", "2,3") "],'steps':[" BINARY("matmul", "w", "w", "y") "]}",
           "400 shape_mismatch: step 0 (matmul)");
    expect("POST /v2/check", "", "400 bad_json");
}

TEST(the_log_keeps_fractions_and_lists_of_dimensions) {
    char options[128];
    snprintf(options, sizeof options, "--state-dir %s", scratch_folder);
    api_start(options);
    expect("PUT /v2/tensors/n?datatype=INT64", "[[[1,2]],[[3,4]]]");
    expect(INFER("sum"), "{'inputs':{'x':'n'},'parameters':{'dim':[0,-2],'store.y':'sums'}}");
    expect(INFER("add"), "{'inputs':{'a':'sums','b':0.5},'parameters':{'store.y':'sums'}}");
    api_end(SIGKILL);
    api_start(options);
    expect_tensor("sums", "[4.5,6.5]");
}
// clang-format on

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(untyped_numbers_and_integers_follow_their_partners),
        api_test(integers_are_exact_to_the_last_bit),
        api_test(what_does_not_fit_is_refused_by_name),
        api_test(quantiles_take_so_many_columns),
        api_test(a_step_joins_any_number_of_pieces),
        api_test(gradients_are_values_that_later_steps_differentiate),
        api_test(a_tensor_under_two_names_has_one_gradient),
        api_test(a_gradient_that_cannot_be_given_is_refused),
        api_test(gradients_cannot_grow_a_program_without_bound),
        api_test(free_dimensions_broadcast_without_being_guessed),
        api_test(a_check_reads_no_tensor),
        api_test_alone(the_log_keeps_fractions_and_lists_of_dimensions),
    };
    return run_api_tests(tests);
}

#include "tests/api/api.h"
#include "tests/api/steps.h"
#include "tests/api/wire.h"

#include <stdio.h>
#include <unistd.h>

#define OPT "/v2/optimizers/opt"

static void create_halving(void) {
    put_tensor("w", "[8,-16]");
    expect("PUT " OPT, HALVING);
}

TEST(a_name_is_an_output_then_an_input_then_a_resident) {
    put_tensor("x", "[1,1]");
    put_tensor("r", "[10,20]");
    expect(RUN,
           "{'inputs':{'x':[-1,2]},'steps':[" BINARY("add", "x", "r",
                                                     "r") "," BINARY("mul", "r", "x", "y") "]}",
           "{'model_name':'run','outputs':[{'name':'y','data':[-9,44]}]}");
    expect_tensor("r", "[10,20]");
}

TEST(outputs_and_stores_name_what_is_kept) {
    put_tensor("r", "[-1,2]");
    expect(RUN,
           "{'steps':[" UNARY("relu", "r", "a") "," BINARY(
               "add", "a", "a", "b") "],"
                                     "'outputs':['a','r'],'parameters':{'store.b':'r'}}",
           "{'outputs':[{'name':'a','data':[0,2]},{'name':'r','data':[-1,2]}]}");
    expect_tensor("r", "[0,4]");
    expect(RUN, "{'steps':[{'op':'relu','inputs':{'x':[-3,3]}}]}",
           "{'outputs':[{'name':'y','data':[0,3]}]}");
}

TEST(numbers_in_a_step_take_their_partners_type) {
    expect("PUT /v2/tensors/n?datatype=INT64", "9007199254740993");
    expect(RUN, "{'steps':[" OP("add", "'a':'n','b':2", "'y':'n'") "]}",
           "{'outputs':[{'datatype':'INT64','data':[9007199254740995]}]}");
}

TEST(gradients_are_summed_where_a_value_is_used_twice) {
    put_tensor("w", "[1,2]");
    put_tensor("unused", "[5]");
    expect("PUT " OPT, "{'params':['w','unused'],'algorithm':'sgd','lr':1,'weight_decay':0}");
    // The mean of w^3 + w, with w reached by two names.
    expect(RUN,
           "{'inputs':{'v':'w'},'steps':[" BINARY("mul", "w", "v", "a") "," BINARY(
               "mul", "a", "w", "b") "," BINARY("add", "b", "v",
                                                "c") "," UNARY("mean", "c",
                                                               "loss") "," MINIMIZE("loss") "]}",
           "{'parameters':{'step':1,'applied':true},'outputs':[{'name':'loss','data':[6.0]}]}");
    expect_tensor("w", "[-1,-4.5]");
    expect_tensor("unused", "[5]");
    expect("GET " OPT, NULL, "{'losses':[[1,6.0]]}");
}

TEST(losses_combine_and_constants_pass_nothing) {
    put_tensor("w", "[1,3]");
    expect("PUT " OPT, "{'params':['w'],'algorithm':'sgd','lr':1}");
    expect(
        RUN,
        "{'steps':[" UNARY("detach", "w", "frozen") "," BINARY("mul", "w", "frozen", "a") "," OP(
            "mse_loss", "'y_pred':'a','y_true':'w'",
            "'loss':'first'") "," OP("l1_loss", "'y_pred':'w','y_true':[0,5]",
                                     "'loss':'second'") "," OP_WITH("scale", "'x':'second'",
                                                                    "'y':'second'",
                                                                    "'factor':4") "," BINARY("add",
                                                                                             "firs"
                                                                                             "t",
                                                                                             "secon"
                                                                                             "d",
                                                                                             "loss") "," MINIMIZE("loss") "]}",
        "{'outputs':[{'data':[24.0]}]}");
    expect_tensor("w", "[-1,-7]");
}

TEST(repeat_returns_the_last_run_before_its_update) {
    create_halving();
    expect(RUN,
           "{'steps':[" SHRINK
           "],'outputs':['w','loss'],'parameters':{'repeat':4,'expected_step':0}}",
           "{'parameters':{'step':4},'outputs':[{'data':[1,-2]},{'data':[2.5]}]}");
    expect_tensor("w", "[0.5,-1]");
    expect(RUN, "{'steps':[" SHRINK "],'parameters':{'expected_step':0}}", "409 step_mismatch");
}

TEST(a_replayed_program_follows_new_tensors_and_rates) {
    create_halving();
    for (int i = 0; i < 6; i++) {
        put_tensor("w", format("[%d,16]", 16 * i));
        expect(RUN, format("{'steps':[" SHRINK "],'parameters':{'repeat':4,'lr':%s}}",
                           i % 2 ? "2" : "0.5"));
        expect_tensor("w", i % 2 ? format("[%d,16]", 16 * i) : format("[%d,1]", i));
    }
}

TEST(each_run_sees_what_the_last_stored_and_an_error_counts_them) {
    const char *walk =
        "{'steps':[" OP("index_select", "'x':[5,6,7],'index':'cursor'", "'y':'item'") "," OP(
            "add", "'a':'cursor','b':[1]",
            "'y':'next'") "," BINARY("add", "item", "total",
                                     "sum") "],"
                                            "'parameters':{'repeat':5,'store.next':'cursor','store."
                                            "sum':'total'}}";
    expect("PUT /v2/tensors/cursor?datatype=INT32", "[0]");
    put_tensor("total", "[0]");
    const Reply *reply = client_send(&client, &(Request){RUN, walk});
    assert_int_equal(reply->status, 400);
    assert_int_equal(json_integer_value(json_object_get(reply->json, "completed")), 3);
    assert_non_null(strstr(reply->body.data, "step 0 (index_select)"));
    expect_tensor("total", "[18]");
    expect_tensor("cursor", "[3]");
}

TEST(a_bad_program_is_refused_by_step_and_changes_nothing) {
    static const char *const cases[][2] = {
        {"", "400 bad_program: 'steps'"},
        {"1", "400 bad_program: 'steps'"},
        {"{'inputs':{}}", "400 bad_program: step 0"},
        {UNARY("relu", "w", "a") "," UNARY("rel", "a", "b"),
         "400 bad_program: step 1 (rel): unknown op"},
        {UNARY("optimizer_step", "w", "a"), "400 bad_program: step 0"},
        {UNARY("relu", "w", "a") "," UNARY("relu", "z", "b"),
         "400 bad_program: step 1 (relu): 'z'"},
        {OP("relu", "'q':'w'", ""), "400: step 0 (relu): unknown input 'q'"},
        {OP("relu", "'x':'w'", "'q':'a'"), "400: step 0 (relu): unknown output 'q'"},
        {OP("relu", "", ""), "400 missing_input: step 0"},
        {OP_WITH("relu", "'x':'w'", "", "'q':1"), "400 bad_parameter: step 0"},
        {UNARY("relu", "w", "a") "," OP("add", "'a':'a','b':[1,2,3]", ""),
         "400 shape_mismatch: step 1 (add)"},
        {UNARY("relu", "w", "a") "," MINIMIZE("a"),
         "400 bad_program: step 1 (minimize): the loss 'a' is FP32 [2]"},
        {UNARY("detach", "w", "a") "," UNARY("mean", "a", "b") "," MINIMIZE("b"),
         "400 bad_program: reaches none"},
        {SHRINK "," UNARY("relu", "w", "a"),
         "400 bad_program: step 2 (minimize): it must be the last"},
        {UNARY("mean", "w", "a") ",{'op':'minimize','inputs':{'loss':'a'}}",
         "400 bad_parameter: step 1"},
        {OP_WITH("scale", "'x':'w'", "'y':'a'", "'factor':1e38") "," UNARY("mean", "a",
                                                                           "b") "," MINIMIZE("b"),
         "422 bad_gradient: step 2"},
        {OP("gather", "'x':'w','index':[2]", "'y':'a'") "," UNARY("mean", "a",
                                                                  "b") "," MINIMIZE("b"),
         "400 bad_data: step 0 (gather)"},
        {OP_WITH("cast", "'x':[1,NaN]", "", "'datatype':'INT32'"), "400 bad_data: element 1"},
        {OP_WITH("reshape", "'x':'w'", "", "'shape':[3,-1]"), "400 shape_mismatch: [3,-1]"},
    };
    create_halving();
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect(RUN, format("{'steps':[%s]}", cases[i][0]), cases[i][1]);
    expect(RUN, "{'steps':[" SHRINK "],'inputs':{'W':[1,2]}}",
           "400 bad_program: no step reads input 'W'");
    expect(RUN, "{'steps':[" SHRINK "],'outputs':['z']}", "400 bad_program: 'z'");
    expect(RUN, "{'steps':[" SHRINK "],'parameters':{'store.squares':'w'}}",
           "400 bad_program: 'w'");
    expect(RUN, "{'steps':[" SHRINK "],'parameters':{'repeat':0}}", "400 bad_parameter: repeat");
    expect(RUN, "{'steps':[" UNARY("relu", "w", "a") "],'parameters':{'lr':1}}",
           "400 bad_parameter: lr");
    expect(INFER("relu"), "{'steps':[],'inputs':{'x':1}}", "400: steps");
}

static const char *chain(Text *text, size_t steps) {
    text->size = 0;
    text_append_string(text, "{'steps':[");
    for (size_t i = 1; i < steps; i++) text_append_string(text, UNARY("relu", "x", "x") ",");
    text_append_string(text, UNARY("mean", "x", "mean") "]}");
    return text->data;
}

TEST(intermediates_are_freed_after_their_last_use) {
    Text text = {0};
    expect("PUT /v2/tensors/x?shape=1048576&fill=2");
    expect(RUN, chain(&text, 50), "{'outputs':[{'data':[2.0]}]}");
    put_tensor("x", "[2]");
    expect(RUN, chain(&text, 4096), "{'outputs':[{'data':[2.0]}]}");
    expect(RUN, chain(&text, 4097), "413 too_large: 4096");
    text_free(&text);
}

static int start_endless_training(void) {
    Text body = {0};
    append_requoted(&body, "{'steps':[" SHRINK "],'parameters':{'repeat':1e15}}");
    const int socket = wire_request(RUN, format("Content-Length: %zu\r\n", body.size));
    wire_send(socket, body.data, body.size);
    text_free(&body);
    expect("GET " OPT "?wait_step=20");
    return socket;
}

static json_int_t present_step(void) {
    return number_from("GET " OPT, NULL, "step");
}

TEST(a_long_repeat_lets_others_in_and_stops_when_its_client_leaves) {
    create_halving();
    const int socket = start_endless_training();
    for (int i = 0; i < 20; i++) {
        put_tensor("w", "[1,2]");
        expect("POST " OPT "/step", "{'inputs':{'w':[1,1]}}");
    }
    close(socket);
    json_int_t before = -1;
    for (int attempts = 0; present_step() != before; usleep(50000)) {
        assert_true(retry(&attempts));
        before = present_step();
    }
}

TEST(a_long_repeat_stops_when_the_daemon_drains) {
    create_halving();
    const int socket = start_endless_training();
    assert_int_equal(daemon_stop(&tensord), 0);
    assert_int_equal(wire_status(socket), 503);
    close(socket);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(a_name_is_an_output_then_an_input_then_a_resident),
        api_test(outputs_and_stores_name_what_is_kept),
        api_test(numbers_in_a_step_take_their_partners_type),
        api_test(gradients_are_summed_where_a_value_is_used_twice),
        api_test(losses_combine_and_constants_pass_nothing),
        api_test(repeat_returns_the_last_run_before_its_update),
        api_test(a_replayed_program_follows_new_tensors_and_rates),
        api_test(each_run_sees_what_the_last_stored_and_an_error_counts_them),
        api_test(a_bad_program_is_refused_by_step_and_changes_nothing),
        api_test(a_long_repeat_lets_others_in_and_stops_when_its_client_leaves),
        api_test(a_long_repeat_stops_when_the_daemon_drains),
        api_test_with(intermediates_are_freed_after_their_last_use, "--memory-limit 16M"),
    };
    return run_api_tests(tests);
}

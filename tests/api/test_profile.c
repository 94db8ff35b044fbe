// What explains one call: its profile, and the log of slow ones.
#include "tests/api/api.h"
#include "tests/api/steps.h"

#define PRODUCT(a, y) OP("matmul", "'a':'" a "','b':'m'", "'y':'" y "'")
#define FLATTEN(x, y) OP_WITH("reshape", "'x':'" x "'", "'y':'" y "'", "'shape':[-1]")

// Checks it against a pattern and its times against each other. Free it.
static json_t *expect_profile(const Reply *reply, const char *pattern) {
    const json_t *text = json_object_get(json_object_get(reply->json, "parameters"), "profile");
    assert_true(json_is_string(text));
    json_t *profile = json_loads(json_string_value(text), 0, NULL);
    check_reply(&(Request){"the profile", .expected = pattern},
                &(Reply){200, .body = reply->body, .json = profile});
    const json_t *kernels = json_object_get(profile, "kernels");
    double total = 0;
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const double time =
            json_number_value(json_object_get(json_array_get(kernels, i), "microseconds"));
        assert_true(time > 0);
        total += time;
    }
    assert_true(total <= json_number_value(json_object_get(profile, "device_microseconds")));
    assert_true(json_is_real(json_object_get(profile, "queue_microseconds")));
    return profile;
}

TEST(each_kernel_names_its_steps) {
    put_tensor("m", "[[1,2],[3,4]]");
    // The fourth call would be a replay, were it not timed.
    for (int i = 0; i < 4; i++)
        json_decref(expect_profile(
            expect(RUN,
                   "{'steps':[" PRODUCT("m", "a") "," PRODUCT("a", "b") "," PRODUCT(
                       "b", "c") "," FLATTEN("c", "d") "],'parameters':{'profile':true}}",
                   "{'outputs':[{'data':[199,290,435,634]}]}"),
            "{'kernels':[{'op':'matmul','steps':['step 0 (matmul)']},{'steps':['step 1 (matmul)']},"
            "{'steps':['step 2 (matmul)']}]}"));
    json_decref(
        expect_profile(expect(INFER("relu"), "{'inputs':{'x':[1]},'parameters':{'profile':true}}"),
                       "{'kernels':[{'op':'relu','steps':[]}]}"));
    assert_null(json_object_get(
        expect(INFER("relu"), "{'inputs':{'x':[1]},'parameters':{'profile':false}}")->json,
        "parameters"));
    expect(INFER("relu"), "{'inputs':{'x':[1]},'parameters':{'profile':'maybe'}}", "400: profile");
    expect(INFER("relu") "?profile=true", "{'inputs':{'x':[1]}}", "400 bad_parameter: profile");
}

TEST(a_profiled_call_trains_and_fails_as_any_other) {
    put_tensor("w", "[8,16]");
    expect("PUT /v2/optimizers/opt", HALVING);
    json_t *profile = expect_profile(
        expect(RUN, "{'steps':[" SHRINK "],'parameters':{'profile':true,'repeat':2}}",
               "{'parameters':{'step':2}}"),
        "{}");
    const json_t *kernels = json_object_get(profile, "kernels");
    const json_t *update = json_array_get(kernels, json_array_size(kernels) - 1);
    assert_string_equal(json_string_value(json_array_get(json_object_get(update, "steps"), 0)),
                        "step 2 (minimize)");
    json_decref(profile);
    json_decref(expect_profile(expect("POST /v2/optimizers/opt/step",
                                      "{'inputs':{'w':[2,4]},'parameters':{'profile':true}}"),
                               "{'kernels':[{'op':'update'}]}"));
    expect_tensor("w", "[1,2]");
    expect(RUN,
           "{'inputs':{'at':[2]},'steps':[" OP(
               "index_select", "'x':'w','index':'at'",
               "'y':'taken'") "," UNARY("mean", "taken",
                                        "loss") "," MINIMIZE("loss") "],'parameters':{'profile':"
                                                                     "true}}",
           "400 bad_data: step 0 (index_select)");
}

// It waits for company that never comes.
TEST(a_slow_call_is_logged_with_where_its_time_went) {
    expect("PUT /v2/models/a%22b",
           "{'inputs':[{'name':'x','datatype':'FP32','shape':[-1]}],'steps':[" UNARY(
               "relu", "x", "y") "],'dynamic_batching':{'max_queue_delay_microseconds':250000}}");
    expect(INFER("a%22b"), "{'id':'line\\none','inputs':{'x':[1,2]}}");
    const char *line = daemon_await_output(&tensord, "; model \"a\\\"b\"; id \"line\\");
    assert_non_null(line);
    const char *queued =
        strstr(strstr(daemon_output(&tensord), ", in a batch of 2;") - 60, "receiving, ");
    assert_true(strtod(queued + strlen("receiving, "), NULL) >= 100);
    expect(INFER("a%22b"), "{'inputs':{'x':[1]},'parameters':{'timeout':210000}}", "408");
    daemon_await_output(&tensord, "slow call (timeout)");
    assert_true(metric("slow_calls_total") >= 2);
    assert_int_equal(metric("model_failures_total{tenant=\"default\",model=\"a\\\"b\""), 1);
}

int main(void) {
#define shared(test) api_test_with(test, "--slow-request 200")
    const struct CMUnitTest tests[] = {
        shared(each_kernel_names_its_steps),
        shared(a_profiled_call_trains_and_fails_as_any_other),
        shared(a_slow_call_is_logged_with_where_its_time_went),
    };
    return run_api_tests(tests);
}

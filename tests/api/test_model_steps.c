// Programs that run a model, and programs that are published.
#include "tests/api/caller.h"
#include "tests/api/sample_models.h"

#define GIVES(data) "{'outputs':[{'data':" data "}]}"
#define DESCENT "{'params':['m/w','m/b'],'algorithm':'sgd','lr':1}"

TEST(a_step_runs_the_version_that_it_names) {
    load_file("m", scaling_file(1), NULL);
    set_factor("m", 2);
    expect(PUBLISH("m"));
    set_factor("m", 3);
    expect(RUN, CALLING("'name':'m'"), GIVES("[2,4]"));
    expect(RUN, CALLING("'name':'m','version':'newest'"), GIVES("[2,4]"));
    expect(RUN, CALLING("'name':'m','version':1"), GIVES("[1,2]"));
    expect(RUN, CALLING("'name':'m','version':'1'"), GIVES("[1,2]"));
    expect(RUN, CALLING("'name':'m','version':'working'"), GIVES("[3,6]"));
    expect(RUN,
           "{'steps':[" OP_WITH("model", "'x':[[1,2]]", "'y':'x'", "'name':'m'") "," RUNS(
               "'name':'m'") "," OP_WITH("model", "'x':'y'", "",
                                         "'name':'m','version':'working'") "],'outputs':['y']}",
           GIVES("[12,24]"));
    expect("POST /v2/check", STORING("'name':'m','version':'working'"),
           "{'outputs':[{'name':'y','shape':[-1,2]}]}");
}

TEST(a_bad_step_is_refused) {
    load_file("m", scaling_file(1), NULL);
    expect("PUT " MODEL("p"), STORING("'name':'m'"));
    expect(RUN, CALLING(""), "400 bad_parameter: step 0 (model): parameter \"name\"");
    expect(RUN, CALLING("'name':'absent'"), "404 not_found: step 0 (model): there is no model");
    expect(RUN, CALLING("'name':'p'"), "400 bad_program: stored program");
    expect(RUN, CALLING("'name':'m','version':2"), "404 not_found: known: 1");
    expect(RUN, CALLING("'name':'m','version':0"), "400 bad_parameter: version");
    expect(RUN, CALLING("'name':'m','version':'best'"), "400 bad_parameter: version");
    expect(RUN, CALLING("'name':'m','rank':2"), "400: rank");
    expect(RUN, "{'steps':[" OP_WITH("model", "", "", "'name':'m'") "]}",
           "400 missing_input: \"x\"");
    expect(RUN, "{'steps':[" OP_WITH("model", "'w':[1]", "", "'name':'m'") "]}", "400: known: x");
    expect(RUN, "{'inputs':{'x':[1]},'steps':[" RUNS("'name':'m'") "]}", "400: step 0 (model)");
}

TEST(numbers_take_the_models_datatype) {
    Text graph = {0};
    graph_input(&graph, "x", DATATYPE_INT64, "batch,2");
    graph_initializer(&graph, "table", DATATYPE_FP32, "3", (float[]){10, 20, 30});
    graph_node(&graph, "Gather", "table,x", "y", "");
    graph_output(&graph, "y", DATATYPE_FP32, "batch,2");
    load_file("m", model_file(&graph, 20), NULL);
    expect(RUN, CALLING("'name':'m'"), GIVES("[20,30]"));
    expect(RUN, "{'steps':[" OP_WITH("model", "'x':[[0,2]]", "'y':'y'", "'name':'m'") "]}",
           GIVES("[10,30]"));
    expect(INFER("m"), "{'inputs':{'x':[[1,3]]}}", "400 bad_data");
}

TEST(the_same_steps_follow_a_model_that_changes) {
    load_file("m", scaling_file(1), NULL);
    expect(RUN, CALLING("'name':'m'"), GIVES("[1,2]"));
    set_factor("m", 2);
    expect(PUBLISH("m"));
    expect(RUN, CALLING("'name':'m'"), GIVES("[2,4]"));
    load_file("m", summing_file(), NULL);
    expect(RUN, CALLING("'name':'m'"), GIVES("[3]"));
    expect("DELETE " MODEL("m/versions/3"));
    expect(RUN, CALLING("'name':'m'"), GIVES("[2,4]"));
    expect(RUN, CALLING("'name':'m','version':'working'"), GIVES("[3]"));
    expect("DELETE " MODEL("m"));
    expect(RUN, CALLING("'name':'m'"), "404 not_found");
    load_file("m", scaling_file(9), NULL);
    expect(RUN, CALLING("'name':'m'"), GIVES("[9,18]"));
}

TEST(a_stored_program_follows_the_newest_version) {
    load_file("m", scaling_file(1), NULL);
    expect("PUT " MODEL("p"), STORING("'name':'m'"), "{'outputs':[{'shape':[-1,2]}]}");
    set_factor("m", 2);
    expect_call("p", 1, "[1,2]");
    expect(PUBLISH("m"));
    expect_call("p", 1, "[2,4]");
    load_file("m", summing_file(), NULL);
    expect("GET " MODEL("p"), NULL, "{'outputs':[{'shape':[-1,1]}]}");
    expect_call("p", 1, "[3]");

    Text graph = {0};
    graph_input(&graph, "other", DATATYPE_FP32, "2");
    graph_node(&graph, "Relu", "other", "y", "");
    graph_output(&graph, "y", DATATYPE_FP32, "2");
    load_file("m", model_file(&graph, 20), NULL);
    expect(INFER("p"), ONE_ROW, "400: known: other");
    expect("GET " MODEL("p/ready"), NULL, "400: known: other");
    expect("DELETE " MODEL("m/versions/4"));
    expect_call("p", 1, "[3]");
}

TEST(a_program_that_differentiates_through_a_model_trains_its_working_weights) {
    load_file("m", scaling_file(1), NULL);
    expect("PUT /v2/optimizers/opt", DESCENT);
    expect(RUN, TRAINING("'name':'m'"), GIVES("[3]"));
    expect_tensor("m%2Fw", "[0,-1,-2,-1]");
    expect(RUN, TRAINING("'name':'m'"), GIVES("[-9]"));
    expect_call("m", 1, "[1,2]");
    expect(RUN,
           "{'inputs':{'x':[[1,2]]},'outputs':['y','slope'],'steps':[" RUNS("'name':'m'") "," UNARY(
               "sum", "y", "s") "," OP("gradients", "'loss':'s','x0':'m/b'", "'y0':'slope'") "]}",
           "{'outputs':[{'data':[-11,-10]},{'data':[1,1]}]}");
    // Its other steps see the same weights, as a detached target does in PyTorch.
    expect(RUN,
           "{'inputs':{'x':[[1,2]]},'outputs':['target'],'steps':[" OP_WITH(
               "model", "'x':'x'", "'y':'target'",
               "'name':'m'") "," RUNS("'name':'m'") "," UNARY("sum", "y",
                                                              "s") "," OP("gradients",
                                                                          "'loss':'s','x0':'x'",
                                                                          "") "]}",
           GIVES("[-11,-10]"));
    // Behind a `detach`, and nowhere else, it is only a teacher.
    expect(RUN,
           "{'inputs':{'x':[[1,2]]},'outputs':['y'],'steps':[" RUNS("'name':'m'") "," UNARY(
               "detach", "y", "t") "," BINARY("mul", "t", "m/b",
                                              "z") "," UNARY("sum", "z",
                                                             "loss") "," MINIMIZE("loss") "]}",
           GIVES("[1,2]"));
    expect(PUBLISH("m"));
    expect_call("m", 2, "[-12,-12]");
}

#define POOLED(dim)                                                                                \
    "{" DECLARED_X ",'dynamic_batching':{'max_queue_delay_microseconds':30000000},"                \
    "'max_batch_size':2,'steps':[" OP_WITH("model", "'x':'x'", "'y':'h'",                          \
                                           "'name':'m'") "," OP_WITH("sum", "'x':'h'", "'y':'y'",  \
                                                                     "'dim':" dim) "]}"

TEST(calls_of_a_program_that_pools_a_models_output_are_joined) {
    load_file("m", scaling_file(2), NULL);
    expect("PUT " MODEL("p"), POOLED("0"), "400 bad_program: dynamic_batching");
    expect("PUT " MODEL("p"), POOLED("1"));
    Caller other = {{INFER("p"), "{'inputs':{'x':[[10,20]]}}", GIVES("[60]")},
                    {.port = tensord.port}};
    caller_start(&other);
    expect_call("p", 1, "[6]");
    check_reply(&other.request, caller_join(&other));
    client_close(&other.client);
    expect("GET " MODEL("p/stats"), NULL,
           "{'model_stats':[{'inference_count':2,'execution_count':1}]}");
}

#define SHIFTED(tensor)                                                                            \
    "{" DECLARED_X ",'steps':[" OP_WITH("model", "'x':'x'", "'y':'h'",                             \
                                        "'name':'m'") "," BINARY("add", "h", tensor, "y") "]}"

TEST(publishing_a_program_freezes_all_that_it_reads) {
    load_file("m&keep=1", scaling_file(1), NULL);
    put_tensor("shift", "[10,10]");
    expect("PUT " MODEL("p"), SHIFTED("shift"));
    expect(PUBLISH("p"), NULL, "{'version':'2'}");
    put_tensor("shift", "[20,20]");
    load_file("m", summing_file(), NULL);
    expect_call("p", 2, "[11,12]");
    expect("GET /v2/usage", NULL, "{'in_flight':{'bytes':0}}");
    expect("PUT " MODEL("p"), SHIFTED("shift"), "{'versions':['2']}");
    expect(PUBLISH("p"));
    expect_call("p", 3, "[23,23]");
    put_tensor("other", "[100,100]");
    expect("PUT " MODEL("p"), SHIFTED("other"), "{'versions':['2','3','4']}");
    expect("DELETE /v2/tensors/shift");
    expect_call("p", 4, "[103,103]");
    expect_call("p/versions/2", 2, "[11,12]");
    expect("GET " MODEL("p/versions/2/program"), NULL, "{'steps':[{},{'inputs':{'b':'shift'}}]}");
    expect(INFER("p/versions/3"), "{'inputs':{'x':[[1,2]]},'parameters':{'store.y':'kept'}}");
    expect_tensor("kept", "[23,23]");
}

TEST(publishing_freezes_the_default_of_a_declared_input) {
    put_tensor("usual", "[[-1,2]]");
    expect("PUT " MODEL("p"), "{" DECLARED_X ",'parameters':{'input.x':'usual'},'steps':[" UNARY(
                                  "relu", "x", "y") "]}");
    expect(PUBLISH("p"));
    put_tensor("usual", "[[5,6]]");
    expect(INFER("p"), NULL, GIVES("[0,2]"));
    expect(INFER("p"), "{'inputs':{'x':'usual'}}", GIVES("[5,6]"));
}

TEST(a_program_that_changes_state_is_not_published) {
    put_tensor("w", "[1,2]");
    expect("PUT /v2/optimizers/opt", HALVING);
    expect("PUT " MODEL("p"), "{'steps':[" SHRINK "]}");
    expect(PUBLISH("p"), NULL, "400 bad_program: changes state");
    expect("PUT " MODEL("p"), "{'steps':[" UNARY("relu", "w", "y") "]}");
    expect(PUBLISH("p"));
    expect("PUT " MODEL("p"), "{'steps':[" SHRINK "]}", "400 bad_program: changes state");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(a_step_runs_the_version_that_it_names),
        api_test(a_bad_step_is_refused),
        api_test(numbers_take_the_models_datatype),
        api_test(the_same_steps_follow_a_model_that_changes),
        api_test(a_stored_program_follows_the_newest_version),
        api_test(a_program_that_differentiates_through_a_model_trains_its_working_weights),
        api_test(calls_of_a_program_that_pools_a_models_output_are_joined),
        api_test(publishing_a_program_freezes_all_that_it_reads),
        api_test(publishing_freezes_the_default_of_a_declared_input),
        api_test(a_program_that_changes_state_is_not_published),
    };
    return run_api_tests(tests);
}

// Low-rank adapters of a model.
#include "tests/api/caller.h"
#include "tests/api/sample_adapters.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>

#define USAGE "GET /v2/usage"

TEST(an_adapter_starts_as_its_base_and_has_only_a_and_b) {
    load_file("m&precision=tf32", scaling_file(3), NULL);
    expect("PUT " MODEL("a"), "{'base':'m'}",
           "{'name':'a','versions':['1'],'precision':'tf32','weights':['a/w/A','a/w/B'],"
           "'adapter':{'base':'m','version':'1','rank':8,'alpha':8,'seed':0,'targets':['w']},"
           "'inputs':[{'name':'x','shape':[-1,2]}],'outputs':[{'name':'y'}]}");
    expect("GET /v2/tensors?prefix=a/", NULL, "{'tensors':[{'shape':[8,2]},{'shape':[2,8]}]}");
    expect_tensor_bytes("a%2Fw%2FB", (float[16]){0}, sizeof(float[16]));
    expect_call("a", 1, "[3,6]");
    expect(INFER("a"), "{'inputs':[{'name':'x','datatype':'FP32','shape':[0,2],'data':[]}]}",
           "{'outputs':[{'shape':[0,2]}]}");
    expect("GET " MODEL("a/config"), NULL, "{'max_batch_size':256}");
}

static json_t *first_a(const char *name, int seed) {
    expect(format("PUT /v2/models/%s", name),
           format("{'base':'m','targets':['wq'],'seed':%d}", seed));
    return json_incref(
        json_object_get(expect(format("GET /v2/tensors/%s%%2Fwq%%2FA", name))->json, "data"));
}

TEST(a_is_uniform_and_follows_from_the_seed) {
    load_file("m", heads_file(), NULL);
    json_t *drawn[] = {first_a("a", 5), first_a("b", 5), first_a("c", 6)};
    assert_true(json_equal(drawn[0], drawn[1]));
    assert_false(json_equal(drawn[0], drawn[2]));
    assert_int_equal(json_array_size(drawn[0]), 8 * WIDTH);
    double mean = 0;
    double mean_square = 0;
    for (size_t i = 0; i < json_array_size(drawn[0]); i++) {
        const double unit = json_number_value(json_array_get(drawn[0], i)) * sqrt(WIDTH);
        assert_true(fabs(unit) <= 1);
        mean += unit / (8 * WIDTH);
        mean_square += unit * unit / (8 * WIDTH);
    }
    assert_true(fabs(mean) < 0.06 && fabs(mean_square - 1.0 / 3) < 0.03);
    for (size_t i = 0; i < COUNT_OF(drawn); i++) json_decref(drawn[i]);
}

TEST(it_is_trained_published_and_rolled_back_without_its_base) {
    load_file("m", scaling_file(1), NULL);
    expect("PUT " MODEL("a"), OF_M(",'alpha':2"));
    expect("PUT " MODEL("b"), OF_M(",'alpha':2"));
    set_gain("a", 0);
    set_factor("m", 7);
    expect("PUT /v2/optimizers/opt", TRAINING_A);
    expect(RUN, TRAINING("'name':'a'"));
    expect_tensor("a%2Fw%2FB", "[-6,-6]");
    expect_tensor("m%2Fw", "[7,0,0,7]");
    expect(RUN, CALLING("'name':'a','version':'working'"), "{'outputs':[{'data':[-35,-34]}]}");
    expect_call("a", 1, "[1,2]");
    expect(PUBLISH("a"), NULL, "{'version':'2'}");
    expect_call("a", 2, "[-35,-34]");
    expect_call("b", 1, "[1,2]");
    expect_call("m", 1, "[1,2]");
    expect("DELETE " MODEL("a/versions/2"));
    expect_call("a", 1, "[1,2]");
    expect("DELETE " MODEL("a"), NULL, "409 conflict");
    expect("DELETE /v2/optimizers/opt");
    expect("DELETE " MODEL("a"));
    expect("GET /v2/tensors?prefix=a/", NULL, "{'tensors':[]}");
}

TEST(a_program_runs_several_adapters_and_their_base) {
    load_file("m", scaling_file(1), NULL);
    for (int i = 1; i <= 2; i++) {
        expect(format("PUT /v2/models/a%d", i), OF_M(""));
        set_gain(format("a%d", i), i);
        expect(format("POST /v2/models/a%d/versions", i));
    }
    expect(RUN,
           "{'inputs':{'x':[[1,2]]},'steps':[" OP_WITH(
               "model", "'x':'x'", "'y':'y0'",
               "'name':'m'") "," OP_WITH("model", "'x':'x'", "'y':'y1'",
                                         "'name':'a1'") "," OP_WITH("model", "'x':'x'", "'y':'y2'",
                                                                    "'name':'a2'") "]}",
           "{'outputs':[{'data':[1,2]},{'data':[4,8]},{'data':[7,14]}]}");
    expect("PUT " MODEL("p"), STORING("'name':'a1'"));
    expect_call("p", 1, "[4,8]");
    expect("DELETE " MODEL("a1"), NULL, "409 conflict: stored program");
}

TEST(it_pins_its_version_of_the_base) {
    load_file("m&keep=1", scaling_file(1), NULL);
    expect("PUT " MODEL("a"), OF_M(""));
    expect("DELETE " MODEL("m/versions/1"), NULL,
           "409 conflict: pinned by adapters; delete these first: a");
    set_factor("m", 2);
    expect(PUBLISH("m"));
    expect("PUT " MODEL("b"), OF_M(""));
    expect("PUT " MODEL("c"), OF_M(",'version':1"));
    load_file("m", summing_file(), "{'versions':['1','2','3']}");
    expect_call("a", 1, "[1,2]");
    expect_call("b", 1, "[2,4]");
    expect_call("c", 1, "[1,2]");
    expect("DELETE " MODEL("m/versions/1"), NULL, "409 conflict: first: a, c");
    expect("DELETE " MODEL("m"), NULL,
           "409 conflict: is the base of adapters; delete these first: a, b, c");
    expect("DELETE " MODEL("b"));
    expect(PUBLISH("m"));
    expect_versions("m", "['1','4']");
    expect("DELETE " MODEL("a"));
    expect("DELETE " MODEL("c"));
    expect("DELETE " MODEL("m"));
    expect(USAGE, NULL, "{'used':0}");
}

TEST(the_same_definition_again_changes_nothing) {
    load_file("m", scaling_file(1), NULL);
    expect("PUT " MODEL("a"), OF_M(""));
    set_gain("a", 1);
    expect(PUBLISH("a"));
    set_gain("a", 2);
    expect(PUBLISH("m"));
    expect("PUT /v2/optimizers/opt", TRAINING_A);
    static const char *const same[] = {OF_M(""), OF_M(",'version':'1','alpha':1,'seed':0"),
                                       OF_M(",'targets':['m/w','w']")};
    for (size_t i = 0; i < COUNT_OF(same); i++)
        expect("PUT " MODEL("a"), same[i], "{'versions':['1','2'],'adapter':{'version':'1'}}");
    expect_tensor("a%2Fw%2FB", "[2,4]");
    load_file("n", scaling_file(1), NULL);
    static const char *const others[] = {OF_M(",'version':2"), OF_M(",'alpha':2"),
                                         OF_M(",'seed':1"), "{'base':'m','rank':2,'alpha':1}",
                                         "{'base':'n','rank':1}"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        expect("PUT " MODEL("a"), others[i], "409 conflict: is an adapter with another");
    expect("PUT " MODEL("a"), OF_M(",'keep':1"), "{'versions':['2']}");
}

TEST(bad_definitions_are_refused) {
    static const char *const cases[][2] = {
        {"{'base':'m','rank':0}", "400 bad_parameter: \"rank\" must be a whole number from 1"},
        {"{'base':'m','rank':-1}", "400 bad_parameter: \"rank\""},
        {"{'base':'m','rank':1.5}", "400 bad_parameter: \"rank\""},
        {"{'base':'m','rank':99999999999999999999}", "400 bad_parameter: \"rank\""},
        {OF_M(",'alpha':0"), "400 bad_parameter: \"alpha\""},
        {OF_M(",'alpha':NaN"), "400 bad_parameter: \"alpha\""},
        {OF_M(",'seed':-1"), "400 bad_parameter: \"seed\""},
        {OF_M(",'keep':0"), "400 bad_parameter: \"keep\""},
        {OF_M(",'version':'working'"), "400 bad_parameter: \"version\""},
        {OF_M(",'version':2"), "404 not_found: unknown model version \"2\"; known: 1"},
        {OF_M(",'targets':['v']"), "400 bad_parameter: unknown target \"v\""},
        {OF_M(",'targets':['w','b']"), "400 bad_parameter: multiplied by activations are w"},
        {OF_M(",'targets':[]"), "400 bad_parameter: \"targets\""},
        {OF_M(",'targets':[1]"), "400 bad_parameter: \"targets\""},
        {OF_M(",'targets':'w'"), "400 bad_parameter: \"targets\""},
        {OF_M(",'precision':'fp16'"), "400: unknown key \"precision\""},
        {"{'base':null}", "400 bad_parameter: \"base\" must name a model"},
        {"{'base':'absent'}", "404 not_found: there is no model \"absent\""},
        {"{'base':'new'}", "404 not_found"},
        {"{'base':'p'}", "400 bad_parameter: \"p\" is a stored program, and a base must be"},
        {"{'base':'a'}", "400 bad_parameter: \"a\" is an adapter, and a base must be"},
        {"{'base':'plain'}", "400 bad_parameter: no matrix that is multiplied by activations"},
    };
    Text graph = {0};
    graph_input(&graph, "x", DATATYPE_FP32, "2,2");
    graph_initializer(&graph, "w", DATATYPE_FP32, "2,2", (float[4]){0});
    graph_node(&graph, "Add", "x,w", "y", "");
    graph_output(&graph, "y", DATATYPE_FP32, "2,2");
    load_file("plain", model_file(&graph, 20), NULL);
    load_file("m", scaling_file(1), NULL);
    expect("PUT " MODEL("p"), "{" DECLARED_X ",'steps':[" UNARY("relu", "x", "y") "]}");
    expect("PUT " MODEL("a"), OF_M(""));
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect("PUT " MODEL("new"), cases[i][0], cases[i][1]);
    expect("DELETE " MODEL("a"));
    expect("DELETE " MODEL("m"));
    expect("DELETE " MODEL("plain"));
}

TEST(a_name_that_is_taken_is_refused) {
    load_file("m", scaling_file(1), NULL);
    expect("PUT " MODEL("p"), STORING("'name':'m'"));
    expect("PUT " MODEL("a"), OF_M(""));
    put_tensor("b%2Fw%2FB", "[1]");
    expect("PUT " MODEL("m"), OF_M(""), "409 conflict: \"m\" is an ONNX model; delete it first");
    expect("PUT " MODEL("p"), OF_M(""), "409 conflict: is a stored program");
    expect("PUT " MODEL("relu"), OF_M(""), "409 conflict: built-in");
    expect("PUT " MODEL("b"), OF_M(""), "409 conflict: tensor \"b/w/B\" exists");
    expect("PUT " MODEL("a"), STORING("'name':'m'"), "409 conflict: is an adapter");
    load_file("a", scaling_file(1), "409 conflict: is an adapter");
}

static json_int_t prepared_bytes(void) {
    return number_from(USAGE, "plans", "bytes");
}

static void expect_sharing(const char *precision) {
    enum { OWN_BYTES = 3 * 2 * 8 * WIDTH * 4 };
    load_file(format("m&precision=%s", precision), heads_file(), NULL);
    expect_heads("m");
    const json_int_t alone = used();
    json_int_t plans = 0;
    for (int i = 1; i <= 3; i++) {
        expect(format("PUT /v2/models/a%d", i), "{'base':'m'}");
        expect_heads(format("a%d", i));
        assert_in_range(used() - alone, i * OWN_BYTES, i * 2 * OWN_BYTES);
        if (i == 1) plans = number_from(USAGE, "plans", "host_bytes");
    }
    assert_true(number_from(USAGE, "plans", "host_bytes") < plans + plans / 8);
    expect(USAGE, NULL,
           "{'models':[{'name':'m'},{'bytes':0},{'bytes':0},{'bytes':0}],'in_flight':{'bytes':0}}");
    for (int i = 1; i <= 3; i++) expect(format("DELETE /v2/models/a%d", i));
    assert_int_equal(used(), alone);
    expect("DELETE " MODEL("m"));
}

TEST(adapters_share_their_plans_and_the_prepared_weights_of_their_base) {
    static const char *const precisions[] = {"fp32", "tf32", "fp16", "bf16"};
    for (size_t i = 0; i < COUNT_OF(precisions); i++) expect_sharing(precisions[i]);
}

TEST(unloading_frees_only_what_no_other_model_serves_with) {
    load_file("m&precision=fp16", heads_file(), NULL);
    expect_heads("m");
    const json_int_t of_base = prepared_bytes();
    expect("PUT " MODEL("a"), "{'base':'m'}");
    expect_heads("a");
    const json_int_t of_both = prepared_bytes();
    assert_true(of_base >= 3 * MATRIX_BYTES / 2 && of_both > of_base);
    expect(UNLOAD("a"));
    expect(INFER("a"), "{'inputs':{'x':'ones'}}", "409 conflict: unloaded");
    assert_int_equal(prepared_bytes(), of_base);
    expect("POST /v2/repository/models/a/load");
    expect(UNLOAD("m"));
    assert_int_equal(prepared_bytes(), of_base);
    expect_heads("a");
    assert_int_equal(prepared_bytes(), of_both);
    expect(UNLOAD("a"));
    expect(USAGE, NULL, "{'plans':{'bytes':0,'host_bytes':0}}");
}

TEST(an_export_has_the_merged_weights) {
    load_file("m", scaling_file(1), NULL);
    expect("PUT " MODEL("a"), OF_M(",'alpha':2"));
    set_gain("a", 1);
    expect(PUBLISH("a"));
    set_gain("a", 5);
    const json_int_t before = used();
    const Text *body = &expect("GET " MODEL("a?format=onnx"))->body;
    Text file = {0};
    text_append(&file, body->data, body->size);
    assert_int_equal(used(), before);
    load_file("merged", file, "{'weights':['merged/w','merged/b']}");
    expect_tensor("merged%2Fw", "[3,4,2,5]");
    expect_call("merged", 1, "[7,14]");
    expect_call("a", 2, "[7,14]");
}

TEST(what_does_not_fit_is_refused_and_leaves_no_pin) {
    load_file("m", heads_file(), NULL);
    expect("PUT " MODEL("a"), "{'base':'m','rank':1024}", "507");
    expect("PUT " MODEL("a"), "{'base':'m'}");
    expect("GET " MODEL("a?format=onnx"), NULL, "507: merging the adapter");
    expect("DELETE " MODEL("a"));
    expect("DELETE " MODEL("m"));
}

TEST(a_session_owns_its_adapters_and_its_base_goes_with_the_last) {
    Owner owner;
    owner_open(&owner);
    owner_send(&owner, (Request){"PUT " MODEL("own"), OF_M("")});
    expect(USAGE, NULL, format("{'sessions':[{'bytes':%d}]}", (int)used()));
    expect("PUT " MODEL("outside"), OF_M(""));
    owner_end_session(&owner);
    expect(USAGE, NULL, "{'models':[{'name':'m'},{'name':'outside'}]}");
    expect_call("outside", 1, "[1,2]");
    expect("DELETE " MODEL("outside"));
    eventually(USAGE, NULL, "{'tensors':[],'models':[],'sessions':[],'used':0}");
    client_close(&owner.client);
}

static atomic_bool is_publishing;

// Version V of the base multiplies by V, so a reply tells whether an adapter has the one it names.
static void *adapt_while_publishing(void *context) {
    Caller *caller = context;
    Client *own = &caller->client;
    char lines[3][48];
    snprintf(lines[0], sizeof *lines, "PUT /v2/models/%s", caller->request.line);
    snprintf(lines[1], sizeof *lines, "POST /v2/models/%s/infer", caller->request.line);
    snprintf(lines[2], sizeof *lines, "DELETE /v2/models/%s", caller->request.line);
    long wrong = 0;
    do {
        const json_t *adapter =
            json_object_get(client_send(own, &(Request){lines[0], OF_M("")})->json, "adapter");
        const double version =
            adapter ? strtod(json_string_value(json_object_get(adapter, "version")), NULL) : -1;
        const json_t *outputs =
            json_object_get(client_send(own, &(Request){lines[1], ONE_ROW})->json, "outputs");
        const json_t *y = json_object_get(json_array_get(outputs, 0), "data");
        wrong += json_number_value(json_array_get(y, 0)) != version;
        wrong += client_send(own, &(Request){lines[2]})->status != 200;
    } while (is_publishing);
    own->reply.status = wrong;
    return NULL;
}

TEST(adapters_come_and_go_while_their_base_is_published) {
    load_file("m&keep=1", scaling_file(1), NULL);
    Caller callers[] = {{{"a"}}, {{"b"}}, {{"c"}}};
    is_publishing = true;
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        callers[i].client.port = tensord.port;
        assert_int_equal(
            pthread_create(&callers[i].thread, NULL, adapt_while_publishing, &callers[i]), 0);
    }
    for (int version = 2; version <= 100; version++) {
        set_factor("m", version);
        expect(PUBLISH("m"));
    }
    is_publishing = false;
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        assert_int_equal(caller_join(&callers[i])->status, 0);
        client_close(&callers[i].client);
    }
    expect(PUBLISH("m"));
    expect_versions("m", "['101']");
}

TEST(another_tenants_model_is_no_base) {
    shell("printf '{\"tenants\":[{\"name\":\"one\",\"token_sha256\":\"%%.64s\"},"
          "{\"name\":\"two\",\"token_sha256\":\"%%.64s\"}]}' "
          "\"$(printf one | sha256sum)\" \"$(printf two | sha256sum)\" >tenants");
    api_start(format("--tenants %s/tenants", scratch_folder));
    client.token = "one";
    load_file("m", scaling_file(1), NULL);
    expect("PUT " MODEL("a"), OF_M(""));
    client.token = "two";
    expect("PUT " MODEL("a"), OF_M(""), "404 not_found");
    load_file("m", scaling_file(2), NULL);
    expect("PUT " MODEL("a"), OF_M(""));
    expect_call("a", 1, "[2,4]");
    client.token = "one";
    expect_call("a", 1, "[1,2]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(an_adapter_starts_as_its_base_and_has_only_a_and_b),
        api_test(a_is_uniform_and_follows_from_the_seed),
        api_test(it_is_trained_published_and_rolled_back_without_its_base),
        api_test(a_program_runs_several_adapters_and_their_base),
        api_test(it_pins_its_version_of_the_base),
        api_test(the_same_definition_again_changes_nothing),
        api_test(bad_definitions_are_refused),
        api_test(a_name_that_is_taken_is_refused),
        api_test(adapters_share_their_plans_and_the_prepared_weights_of_their_base),
        api_test(unloading_frees_only_what_no_other_model_serves_with),
        api_test(an_export_has_the_merged_weights),
        api_test(a_session_owns_its_adapters_and_its_base_goes_with_the_last),
        api_test(adapters_come_and_go_while_their_base_is_published),
        api_test_with(what_does_not_fit_is_refused_and_leaves_no_pin, "--memory-limit 300K"),
        api_test_alone(another_tenants_model_is_no_base),
    };
    return run_api_tests(tests);
}

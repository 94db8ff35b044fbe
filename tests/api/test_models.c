// ONNX models: loading them, their versions, and the memory that those take.
#include "tests/api/caller.h"
#include "tests/api/sample_models.h"

#include <stdatomic.h>
#include <stdio.h>

#define USAGE "GET /v2/usage"

TEST(a_file_is_served_and_its_weights_are_tensors) {
    load_file("m", linear_model_file((float[]){1, 2, 3, 4}, (float[]){10, 20}),
              "{'name':'m','versions':['1'],'precision':'fp32','weights':['m/w','m/b'],"
              "'inputs':[{'name':'x','datatype':'FP32','shape':[-1,2]}],"
              "'outputs':[{'name':'y','datatype':'FP32','shape':[-1,2]}]}");
    expect_call("m", 1, "[17,30]");
    expect_call("m/versions/1", 1, "[17,30]");
    expect_tensor("m%2Fb", "[10,20]");
    expect_binary(expect(INFER("m"), BYTES(((float[]){1, 0})), .headers = {RAW_INPUT}),
                  (float[]){11, 22}, 8);
    expect("GET " MODEL("m/config"), NULL,
           "{'max_batch_size':256,'dynamic_batching':{},'input':[{'name':'x','dims':[2]}]}");
    expect("GET " MODEL("m/versions/1/ready"));
    expect(INFER("m"), "{'inputs':{'x':[[1,2,3]]}}", "400 shape_mismatch: \"x\"");
    expect(INFER("m"), "{'inputs':{'x':[[1,2]],'w':[1]}}", "400 bad_request: unknown input");
    expect(INFER("m"), "{}", "400 missing_input");
    expect(INFER("m/versions/2"), ONE_ROW, "404 not_found: known: 1");
    expect(INFER("m/versions/latest"), ONE_ROW, "404 not_found");
    expect("GET " MODEL("m/program"), NULL, "404 not_found");
    expect("DELETE /v2/tensors/m%2Fw", NULL, "409 conflict: held by its model");
    expect("PUT /v2/tensors/m%2Fb", "[1,2,3]", "409 conflict: held by its model");
    expect("DELETE " MODEL("m"));
    expect("GET /v2/tensors", NULL, "{'tensors':[]}");
    assert_int_equal(used(), 0);
}

TEST(its_options_are_checked) {
    load_file("m&batching=false&precision=tf32", scaling_file(1), "{'precision':'tf32'}");
    expect("GET " MODEL("m/config"), NULL, "{'max_batch_size':0,'input':[{'dims':[-1,2]}]}");
    load_file("n&precision=int4", scaling_file(1), "400 bad_request: unknown precision");
    load_file("n&keep=0", scaling_file(1), "400 bad_parameter: keep");
    load_file("n&batching=maybe", scaling_file(1), "400 bad_parameter: batching");
    load_file("relu", scaling_file(1), "409 conflict: built-in");
    expect("PUT " MODEL("n?format=pt"), "{}", "400 bad_parameter: unknown format");
    expect("PUT " MODEL("n?keep=2"), STORING("'name':'m'"), "400 bad_parameter: keep");
    expect("PUT " MODEL("n?format=onnx"), .expected = "400");
    expect("PUT " MODEL("n"), NULL, "400 bad_json: format=onnx", BYTES("\x08\x09"));
    expect("PUT " MODEL("m"), "{'steps':[" UNARY("relu", "m/b", "y") "]}", "409 conflict: ONNX");
    expect("PUT " MODEL("p"), STORING("'name':'m'"));
    load_file("p", scaling_file(1), "409 conflict: stored program");
    put_tensor("n%2Fb", "[7]");
    load_file("n", scaling_file(1), "409 conflict: \"n/b\" exists");
}

static void load_external(const char *json, const char *expected) {
    Text graph = {0};
    graph_input(&graph, "x", DATATYPE_FP32, "batch,2");
    graph_external(&graph, "w", DATATYPE_FP32, "2,2", "w.data", 4);
    graph_external(&graph, "b", DATATYPE_FP32, "2", "more/b.data", 0);
    graph_node(&graph, "Gemm", "x,w,b", "y", "");
    graph_output(&graph, "y", DATATYPE_FP32, "batch,2");
    Text file = model_file(&graph, 20);
    Text body = {0};
    append_requoted(&body, json);
    const char *length = format("Inference-Header-Content-Length: %zu", body.size);
    text_append(&body, file.data, file.size);
    text_append(&body, (float[]){-1, 2, 0, 0, 3, 10, 20}, 28);
    expect("PUT " MODEL("m?format=onnx"), NULL, expected, body.data, body.size, {length});
    text_free(&body);
    text_free(&file);
}

TEST(external_data_follows_the_file) {
    load_external("{'external':[{'name':'w.data','size':28}]}", "400: more/b.data");
    load_external("{'external':[{'name':'w.data','size':9000}]}", "400 bad_request: add up");
    load_external("{'external':[{'name':'w.data','size':-1}]}", "400: size");
    load_external("{'external':[{'size':28}]}", "400 bad_request: name");
    load_external("{'external':7}", "400 bad_request: external");
    load_external("{'external':[{'name':'w.data','size':20},{'name':'more/b.data','size':8}]}",
                  NULL);
    expect_call("m", 1, "[12,26]");
}

TEST(a_name_that_is_too_long_is_shortened) {
    char first[301] = {0};
    char second[301] = {0};
    memset(first, 'a', 300);
    memset(second, 'a', 299);
    Text graph = {0};
    graph_input(&graph, "x", DATATYPE_FP32, "batch,2");
    graph_initializer(&graph, first, DATATYPE_FP32, "2", (float[]){1, 2});
    graph_initializer(&graph, second, DATATYPE_FP32, "2", (float[]){10, 20});
    graph_initializer(&graph, "two\nlines", DATATYPE_FP32, "2", (float[]){100, 200});
    graph_node(&graph, "Sum", format("x,%s,%s,two\nlines", first, second), "y", "");
    graph_output(&graph, "y", DATATYPE_FP32, "batch,2");
    load_file("m", model_file(&graph, 20), NULL);
    expect_call("m", 1, "[112,224]");
    expect(RUN, CALLING("'name':'m','version':'working'"), "{'outputs':[{'data':[112,224]}]}");
    const json_t *weights = json_object_get(expect("GET " MODEL("m"))->json, "weights");
    assert_int_equal(json_string_length(json_array_get(weights, 0)), 255);
    assert_true(starts_with(json_string_value(json_array_get(weights, 2)), "m/two~"));
}

TEST(a_version_never_changes_and_can_be_rolled_back) {
    load_file("m", scaling_file(1), NULL);
    expect("DELETE " MODEL("m/versions/1"), NULL, "409 conflict: only version");
    expect("PATCH /v2/tensors/m%2Fw?offset=0", BYTES((float[]){5}));
    expect_call("m", 1, "[1,2]");
    expect(PUBLISH("m"), NULL, "{'version':'2'}");
    expect_call("m", 2, "[5,2]");
    expect_call("m/versions/1", 1, "[1,2]");
    expect("GET " MODEL("m/stats"), NULL,
           "{'model_stats':[{'version':'1','inference_count':2},{'version':'2','inference_count':1}"
           "]}");
    expect("GET " MODEL("m/versions/2/stats"), NULL, "{'model_stats':[{'version':'2'}]}");
    assert_true(metric("model_calls_total{tenant=\"default\",model=\"m\",version=\"2\"}") == 1);
    expect("DELETE " MODEL("m/versions/2"));
    expect_call("m", 1, "[1,2]");
    expect_tensor("m%2Fw", "[5,0,0,1]");
    expect(PUBLISH("m"), NULL, "{'version':'3'}");
    expect("DELETE " MODEL("m/versions/2"), NULL, "404 not_found: known: 1, 3");
    expect(PUBLISH("absent"), NULL, "404 not_found");
    expect(PUBLISH("relu"), NULL, "409 conflict: built-in");
}

TEST(the_newest_are_kept_and_any_that_is_pinned) {
    load_file("m", scaling_file(1), NULL);
    expect("PUT " MODEL("p"), STORING("'name':'m','version':1"));
    for (int i = 0; i < 4; i++) expect(PUBLISH("m"));
    expect_versions("m", "['1','3','4','5']");
    expect("DELETE " MODEL("m/versions/1"), NULL, "409 conflict: pinned");
    expect("DELETE " MODEL("m"), NULL, "409 conflict: held by a stored program");
    load_file("m&keep=1", scaling_file(1), "{'versions':['1','5']}");
    expect("DELETE " MODEL("p"));
    expect(PUBLISH("m"));
    expect_versions("m", "['6']");
}

TEST(the_same_file_changes_nothing_and_another_is_the_next_version) {
    load_file("m", scaling_file(1), NULL);
    set_factor("m", 5);
    load_file("m", scaling_file(1), "{'versions':['1']}");
    expect_tensor("m%2Fw", "[5,0,0,5]");
    load_file("m", scaling_file(2), "409 conflict: unpublished");
    load_file("m&precision=tf32", scaling_file(1), "409 conflict: unpublished");
    expect(PUBLISH("m"));
    expect("PUT /v2/optimizers/opt", "{'params':['m/b']}");
    load_file("m", scaling_file(2), "409 conflict: held by an optimizer");
    expect("DELETE " MODEL("m"), NULL, "409 conflict: held by an optimizer; delete \"opt\"");
    expect("DELETE /v2/optimizers/opt");
    load_file("m", summing_file(), "{'versions':['1','2','3'],'weights':['m/v']}");
    expect("GET /v2/tensors", NULL, "{'tensors':[{'name':'m/v'}]}");
    expect_call("m", 3, "[3]");
    expect_call("m/versions/2", 2, "[5,10]");
    expect("GET " MODEL("m/versions/2"), NULL, "{'outputs':[{'shape':[-1,2]}]}");
    expect("DELETE " MODEL("m/versions/3"));
    load_file("m", scaling_file(7), "{'versions':['1','2','4']}");
    expect_call("m", 4, "[7,14]");
}

TEST(a_failed_load_leaves_the_old_model_serving) {
    load_file("m", scaling_file(3), NULL);
    const json_int_t before = used();
    Text cut = scaling_file(4);
    cut.size /= 2;
    load_file("m", cut, "400");
    Text graph = {0};
    graph_input(&graph, "x", DATATYPE_FP32, "batch,2");
    graph_node(&graph, "NoSuchOp", "x", "y", "");
    graph_output(&graph, "y", DATATYPE_FP32, "batch,2");
    load_file("m", model_file(&graph, 20), "400 unsupported: NoSuchOp");
    expect_call("m", 1, "[3,6]");
    assert_int_equal(used(), before);
}

TEST(versions_of_one_file_share_their_plans) {
    load_file("m", scaling_file(1), NULL);
    expect_call("m", 1, "[1,2]");
    const double made = metric("plans_made_total");
    set_factor("m", 2);
    expect(PUBLISH("m"));
    expect_call("m", 2, "[2,4]");
    assert_true(metric("plans_made_total") == made);
}

enum { WIDTH = 256, WEIGHT_BYTES = WIDTH * WIDTH * 4 };

static Text large_file(float first) {
    float *weight = calloc(1, WEIGHT_BYTES);
    weight[0] = first;
    Text graph = {0};
    graph_input(&graph, "x", DATATYPE_FP32, "batch,256");
    graph_initializer(&graph, "w", DATATYPE_FP32, "256,256", weight);
    graph_node(&graph, "MatMul", "x,w", "y", "");
    graph_output(&graph, "y", DATATYPE_FP32, "batch,256");
    free(weight);
    return model_file(&graph, 20);
}

static json_int_t model_bytes(void) {
    const json_t *usage = expect(USAGE, NULL, "{'in_flight':{'bytes':0}}")->json;
    return json_integer_value(
        json_object_get(json_array_get(json_object_get(usage, "models"), 0), "bytes"));
}

TEST(versions_share_memory_until_a_weight_is_written_and_count_against_the_limit) {
    const json_int_t host = number_from("GET /v2", "host_memory", "used");
    load_file("m", large_file(1), NULL);
    const json_int_t own = model_bytes();
    assert_in_range(own, 1, 4096);
    expect(PUBLISH("m"));
    assert_int_equal(used(), WEIGHT_BYTES + own);
    expect("PATCH /v2/tensors/m%2Fw?offset=0", BYTES((float[]){5}));
    assert_int_equal(model_bytes(), WEIGHT_BYTES + own);
    expect(PUBLISH("m"));
    load_file("n", large_file(2), NULL);
    load_file("m", large_file(3), "507 out_of_memory: --memory-limit");
    expect("PATCH /v2/tensors/n%2Fw?offset=0", NULL, "507 out_of_memory: a version keeps",
           BYTES((float[]){5}));
    expect("DELETE " MODEL("n"));
    expect("DELETE " MODEL("m/versions/1"));
    expect("DELETE " MODEL("m/versions/2"));
    assert_int_equal(used(), WEIGHT_BYTES + own);
    expect("DELETE " MODEL("m"));
    assert_int_equal(used(), 0);
    assert_int_equal(number_from("GET /v2", "host_memory", "used"), host);
}

// 864 KiB of weights, which double six times.
static void load_layers_in_fp16(void) {
    enum { LAYERS = 6, LAYER_WIDTH = 192 };
    static float weight[LAYER_WIDTH][LAYER_WIDTH];
    for (int i = 0; i < LAYER_WIDTH; i++) weight[i][i] = 2;
    Text graph = {0};
    graph_input(&graph, "x0", DATATYPE_FP32, "batch,192");
    for (int i = 0; i < LAYERS; i++) {
        graph_initializer(&graph, format("w%d", i), DATATYPE_FP32, "192,192", weight);
        graph_node(&graph, "MatMul", format("x%d,w%d", i, i), format("x%d", i + 1), "");
    }
    graph_node(&graph, "ReduceMax", "x6", "y", "keepdims=0");
    graph_output(&graph, "y", DATATYPE_FP32, "");
    load_file("m&precision=fp16", model_file(&graph, 20), NULL);
    expect("PUT /v2/tensors/x?datatype=FP32&shape=1,192&fill=3");
}

TEST(prepared_weights_give_way_to_a_tensor) {
    load_layers_in_fp16();
    const json_int_t before = used();
    expect(INFER("m"), "{'inputs':{'x0':'x'}}", "{'outputs':[{'data':[192]}]}");
    assert_true(used() > before);
    expect("PUT /v2/tensors/large?datatype=UINT8&shape=1900000&fill=1");
    expect("DELETE /v2/tensors/large");
    expect(INFER("m"), "{'inputs':{'x0':'x'}}", "{'outputs':[{'data':[192]}]}");
}

TEST(a_model_with_no_room_for_prepared_weights_still_answers) {
    load_layers_in_fp16();
    const json_int_t before = used();
    for (int round = 0; round < 2; round++)
        expect(INFER("m"), "{'inputs':{'x0':'x'}}", "{'outputs':[{'data':[192]}]}");
    assert_int_equal(used(), before);
}

TEST(a_session_owns_its_model_with_the_weights) {
    Owner owner;
    owner_open(&owner);
    owner_send(&owner, (Request){"PUT /v2/optimizers/opt", "{'params':['m/w']}"});
    expect(USAGE, NULL, format("{'sessions':[{'bytes':%d}]}", (int)used()));
    expect("PUT " MODEL("p"), STORING("'name':'m'"));
    owner_end_session(&owner);
    expect_call("p", 1, "[1,2]");
    expect("DELETE " MODEL("p"));
    eventually(USAGE, NULL, "{'tensors':[],'models':[],'sessions':[],'used':0}");
    client_close(&owner.client);
}

static atomic_bool is_publishing;

// Version V adds V twice, with a weight for each, so a reply tells whether it has one version's.
static void *call_while_publishing(void *context) {
    Caller *caller = context;
    intptr_t wrong = 0;
    while (is_publishing) {
        const json_t *reply = client_send(&caller->client, &caller->request)->json;
        const json_t *y =
            json_object_get(json_array_get(json_object_get(reply, "outputs"), 0), "data");
        const char *version = json_string_value(json_object_get(reply, "model_version"));
        wrong += !y || json_number_value(json_array_get(y, 0)) != 2 * strtod(version, NULL);
    }
    caller->client.reply.status = wrong;
    return NULL;
}

TEST(no_call_fails_or_mixes_versions_while_they_are_published) {
    load_file("m&keep=1", linear_model_file((float[]){1, 0, 0, 0}, (float[]){1, 0}), NULL);
    Caller callers[4];
    is_publishing = true;
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        const char *storing =
            "{'inputs':{'x':[[1,2]]},'outputs':['y'],'parameters':{'store.y':'y'}}";
        callers[i] = (Caller){{INFER("m"), i > 0 ? ONE_ROW : storing}, {.port = tensord.port}};
        pthread_create(&callers[i].thread, NULL, call_while_publishing, &callers[i]);
    }
    for (int version = 2; version < 150; version++) {
        put_tensor("m%2Fw", format("[[%d,0],[0,0]]", version));
        put_tensor("m%2Fb", format("[%d,0]", version));
        expect(PUBLISH("m"));
    }
    is_publishing = false;
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        assert_int_equal(caller_join(&callers[i])->status, 0);
        client_close(&callers[i].client);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(a_file_is_served_and_its_weights_are_tensors),
        api_test(its_options_are_checked),
        api_test(external_data_follows_the_file),
        api_test(a_name_that_is_too_long_is_shortened),
        api_test(a_version_never_changes_and_can_be_rolled_back),
        api_test(the_newest_are_kept_and_any_that_is_pinned),
        api_test(the_same_file_changes_nothing_and_another_is_the_next_version),
        api_test(a_failed_load_leaves_the_old_model_serving),
        api_test(versions_of_one_file_share_their_plans),
        api_test(a_session_owns_its_model_with_the_weights),
        api_test(no_call_fails_or_mixes_versions_while_they_are_published),
        api_test_with(versions_share_memory_until_a_weight_is_written_and_count_against_the_limit,
                      "--memory-limit 900K"),
        api_test_with(prepared_weights_give_way_to_a_tensor, "--memory-limit 3000K"),
        api_test_with(a_model_with_no_room_for_prepared_weights_still_answers,
                      "--memory-limit 1200K"),
    };
    return run_api_tests(tests);
}

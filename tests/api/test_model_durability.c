// Models, their versions and their adapters across a crash, a checkpoint and a salvage.
#include "tests/api/sample_adapters.h"

#include <signal.h>
#include <unistd.h>

#define CHECKPOINT "POST /v2/checkpoint"
#define DEFERRED "Tensord-Durability: deferred"
#define KEEPING_Y "{'inputs':{'x':[[1,2]]},'parameters':{'store.y':'kept'}}"

static void start(void) {
    api_start(format("--state-dir %s/state", scratch_folder));
}

static void crash(void) {
    api_end(SIGKILL);
    start();
}

// From the log, then from a checkpoint, and then from one that a restored daemon wrote.
static void expect_after_restarts(void (*check)(void)) {
    check();
    const json_int_t before = used();
    crash();
    check();
    for (int i = 0; i < 2; i++) {
        put_tensor("nudge", "[]");
        start();
        check();
    }
    assert_int_equal(used(), before);
}

static void check_versions(void) {
    expect("GET " MODEL("m"), NULL, "{'versions':['1','3'],'precision':'tf32','weights':['m/v']}");
    expect("GET " MODEL("m/config"), NULL, "{'max_batch_size':256}");
    expect_call("m", 3, "[3,6]");
    expect_call("m/versions/1", 1, "[1,2]");
    expect_call("pinning", 1, "[1,2]");
    expect_call("following", 1, "[3,6]");
    expect_call("frozen", 2, "[2,4]");
    expect(RUN, CALLING("'name':'m','version':'working'"), "{'outputs':[{'data':[5]}]}");
    expect("DELETE " MODEL("m/versions/1"), NULL, "409 conflict: pinned");
    expect("DELETE /v2/tensors/m%2Fv", NULL, "409 conflict: its model");
    load_file("m", scaling_file(9), "409 conflict: unpublished");
}

TEST(versions_pins_and_working_weights_are_kept) {
    start();
    load_file("m&keep=2&precision=tf32", scaling_file(1), NULL);
    expect("PUT " MODEL("pinning"), STORING("'name':'m','version':1"));
    expect("PUT " MODEL("following"), STORING("'name':'m'"));
    expect("PUT " MODEL("frozen"), STORING("'name':'m'"));
    set_factor("m", 2);
    expect(PUBLISH("m"));
    expect(PUBLISH("frozen"));
    set_factor("m", 3);
    expect(PUBLISH("m"));
    load_file("m", summing_file(), NULL);
    expect("DELETE " MODEL("m/versions/4"));
    put_tensor("m%2Fv", "[[1],[2]]");
    expect_after_restarts(check_versions);
    expect(PUBLISH("m"), NULL, "{'version':'5'}");
    expect(PUBLISH("m"));
    expect_versions("m", "['1','5','6']");
    start();
    load_file("m", summing_file(), "{'versions':['1','5','6']}");
    load_file("m", scaling_file(9), "{'versions':['1','6','7']}");
}

static void check_unloaded(void) {
    expect(INFER("m"), ONE_ROW, "409 conflict: unloaded");
    expect(INFER("p"), ONE_ROW, "409 conflict: unloaded");
    expect(RUN, CALLING("'name':'m'"), "409 conflict: unloaded");
    expect("GET " MODEL("m/ready"), NULL, "409 conflict: unloaded");
    assert_non_null(
        strstr(expect("POST /v2/repository/index")->body.data,
               "{\"name\":\"m\",\"version\":\"1\",\"state\":\"UNAVAILABLE\",\"reason\""));
    const char *ready = expect("POST /v2/repository/index", "{'ready':true}")->body.data;
    assert_null(strstr(ready, "\"UNAVAILABLE\""));
    assert_non_null(strstr(ready, "\"READY\""));
    expect_tensor("m%2Fw", "[5,0,0,5]");
}

TEST(an_unloaded_model_keeps_its_weights_and_frees_its_plans) {
    start();
    load_file("m", scaling_file(1), NULL);
    expect("PUT " MODEL("p"), STORING("'name':'m'"));
    set_factor("m", 5);
    expect_call("m", 1, "[1,2]");
    expect_call("p", 1, "[1,2]");
    expect(RUN, CALLING("'name':'m'"));
    expect(UNLOAD("m"));
    expect("GET /v2/usage", NULL, "{'plans':{'bytes':0,'host_bytes':0}}");
    expect_after_restarts(check_unloaded);
    load_file("m", scaling_file(1), "{'versions':['1']}");
    expect_call("p", 1, "[1,2]");
}

TEST(logged_calls_are_replayed_with_the_versions_that_they_had) {
    start();
    load_file("m&keep=1", scaling_file(2), NULL);
    expect("PUT " MODEL("p"), STORING("'name':'m'"));
    expect(CHECKPOINT);
    const Request keyed = {INFER("m"), KEEPING_Y, "{'model_version':'1'}",
                           .headers = {"Idempotency-Key: call"}};
    expect_reply(&keyed);
    expect(INFER("p"), "{'inputs':{'x':'kept'},'parameters':{'store.y':'kept'}}");
    expect("PUT /v2/optimizers/opt", "{'params':['m/w','m/b'],'algorithm':'sgd','lr':1}");
    expect(RUN, TRAINING("'name':'m'"));
    expect("DELETE /v2/optimizers/opt");
    const Request publishing = {PUBLISH("m"), NULL, "{'version':'2'}",
                                .headers = {"Idempotency-Key: publish"}};
    expect_reply(&publishing);
    expect(INFER("p"), "{'inputs':{'x':'kept'},'parameters':{'store.y':'kept'}}");
    expect_tensor("kept", "[-13,-5]");
    load_file("m", summing_file(), NULL);
    expect(INFER("p"), "{'inputs':{'x':'kept'},'parameters':{'store.y':'kept'}}");
    crash();
    expect_tensor("kept", "[-18]");
    expect_reply(&keyed);
    expect_reply(&publishing);
    expect_versions("m", "['3']");
}

TEST(a_synced_call_saves_the_deferred_version_that_it_runs) {
    start();
    load_file("m", scaling_file(1), NULL);
    set_factor("m", 2);
    expect(PUBLISH("m"), .headers = {DEFERRED});
    crash();
    expect_versions("m", "['1']");
    expect(PUBLISH("m"), .headers = {DEFERRED});
    expect(INFER("m"), KEEPING_Y);
    crash();
    expect_versions("m", "['1','2']");
    expect_tensor("kept", "[2,4]");
}

enum { WEIGHT_BYTES = 512 * 512 * 4 };

static Text large_file(void) {
    char *weight = calloc(1, WEIGHT_BYTES);
    Text graph = {0};
    graph_input(&graph, "x", DATATYPE_FP32, "batch,512");
    graph_initializer(&graph, "w", DATATYPE_FP32, "512,512", weight);
    graph_node(&graph, "MatMul", "x,w", "y", "");
    graph_output(&graph, "y", DATATYPE_FP32, "batch,512");
    free(weight);
    return model_file(&graph, 20);
}

static long data_copies(void) {
    return strtol(shell("cat state/data* | wc -c"), NULL, 10) / WEIGHT_BYTES;
}

TEST(a_buffer_that_versions_share_is_written_once) {
    start();
    load_file("m", large_file(), NULL);
    expect(PUBLISH("m"));
    expect(CHECKPOINT);
    assert_true(metric("checkpoint_written_bytes_total") < WEIGHT_BYTES);
    assert_int_equal(data_copies(), 1);
    expect("PATCH /v2/tensors/m%2Fw?offset=0", BYTES((float[]){5}));
    expect(PUBLISH("m"));
    start();
    assert_int_equal(data_copies(), 2);
    assert_int_equal(used() / WEIGHT_BYTES, 2);
    expect("DELETE " MODEL("m/versions/1"));
    expect(CHECKPOINT);
    assert_true(metric("checkpoint_written_bytes_total") < WEIGHT_BYTES);
    expect("DELETE " MODEL("m"));
    expect(CHECKPOINT);
    assert_string_equal(shell("ls state | grep -c data || true"), "0\n");
}

static void expect_exit(const char *words, int status, const char *message) {
    Daemon other;
    daemon_spawn(&other, format("TENSORD_DEVICE=%s %s", test_device(), words));
    if (daemon_wait(&other) != status || !strstr(daemon_output(&other), message))
        report_unmet("expected %d and %s, and got\n%s", status, message, daemon_output(&other));
    close(other.output);
}

// The bias spells the word.
static void spoil_and_salvage(const char *word, const char *message) {
    api_stop();
    shell("rm -rf spoilt new && cp -r state spoilt && LC_ALL=C sed -i s/%s/12345678/ spoilt/data*",
          word);
    expect_exit(format("--check-state %s/spoilt", scratch_folder), 1, "its checksum is wrong");
    expect_exit(format("--salvage %s/spoilt --state-dir %s/new", scratch_folder, scratch_folder), 0,
                message);
    api_start(format("--state-dir %s/new", scratch_folder));
}

TEST(a_salvage_copies_the_versions_that_are_whole) {
    static const char *const words[] = {"version1", "version2", "unlisted"};
    start();
    load_file("m", scaling_file(1), NULL);
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        expect("PATCH /v2/tensors/m%2Fb?offset=0", .bytes = words[i], .size = 8);
        if (i < 2) expect(PUBLISH("m"));
    }
    expect(CHECKPOINT);
    expect(INFER("m"), KEEPING_Y);
    api_end(SIGKILL);
    expect_exit(format("--check-state %s/state", scratch_folder), 0, "is whole");
    spoil_and_salvage("version2", "version 3 of \"m\"");
    expect_versions("m", "['1','2']");
    expect("GET /v2/tensors/kept", NULL, "404");
    expect(PUBLISH("m"), NULL, "{'version':'4'}");
    spoil_and_salvage("unlisted", "\"m/b\" starts again from version 3");
    expect_versions("m", "['1','2','3']");
    expect_tensor_bytes("m%2Fb", "version2", 8);
}

static void check_adapters(void) {
    expect("GET " MODEL("a"), NULL,
           "{'versions':['2','3'],'precision':'tf32','adapter':"
           "{'base':'m','version':'1','rank':1,'alpha':0.5,'seed':9007199254740993}}");
    expect_call("a", 3, "[4,8]");
    expect_call("a/versions/2", 2, "[2.5,5]");
    expect(RUN, CALLING("'name':'a','version':'working'"), "{'outputs':[{'data':[5.5,11]}]}");
    expect_call("b", 1, "[2,4]");
    expect_call("p/versions/2", 2, "[10,20]");
    expect_versions("m", "['1','2','3']");
    expect("DELETE " MODEL("m/versions/1"), NULL, "409 conflict: pinned by adapters");
    expect("DELETE " MODEL("m"), NULL, "409 conflict: the base of adapters");
    expect("DELETE /v2/tensors/a%2Fw%2FA", NULL, "409 conflict: its model");
    expect("PUT " MODEL("b"), OF_M(""), "{'adapter':{'version':'2'}}");
}

TEST(adapters_and_their_pins_are_kept) {
    start();
    load_file("m&keep=1&precision=tf32", scaling_file(1), NULL);
    expect("PUT " MODEL("a"), OF_M(",'alpha':0.5,'seed':9007199254740993,'keep':2"));
    for (int i = 1; i <= 3; i++) {
        set_gain("a", i);
        if (i < 3) expect(PUBLISH("a"));
    }
    set_factor("m", 2);
    expect(PUBLISH("m"));
    expect("PUT " MODEL("b"), OF_M(""));
    load_file("m", summing_file(), NULL);

    // A published program outlasts an adapter and its base.
    load_file("gone", scaling_file(7), NULL);
    expect("PUT " MODEL("c"), "{'base':'gone','rank':1}");
    set_gain("c", 1);
    expect(PUBLISH("c"));
    expect("PUT " MODEL("p"), STORING("'name':'c'"));
    expect(PUBLISH("p"));
    expect("PUT " MODEL("p"), STORING("'name':'b'"));
    expect("DELETE " MODEL("c"));
    expect("DELETE " MODEL("gone"));
    expect_after_restarts(check_adapters);
}

TEST(an_adapters_training_is_replayed_from_its_seed_with_the_same_bits) {
    start();
    load_file("m", scaling_file(1), NULL);
    const Request keyed = {"PUT " MODEL("a"), "{'base':'m','seed':3}",
                           "{'versions':['1'],'adapter':{'seed':3}}",
                           .headers = {"Idempotency-Key: adapter"}};
    expect_reply(&keyed);
    expect("PUT /v2/optimizers/opt", TRAINING_A);
    for (int i = 0; i < 3; i++) expect(RUN, TRAINING("'name':'a'"));
    expect(PUBLISH("a"));
    char *before = strdup(expect(INFER("a"), ONE_ROW)->body.data);
    crash();
    assert_string_equal(expect(INFER("a"), ONE_ROW)->body.data, before);
    expect_reply(&keyed);
    free(before);
}

TEST(a_synced_change_saves_the_deferred_base_or_adapter_that_it_depends_on) {
    start();
    load_file("m", scaling_file(1), NULL);
    set_factor("m", 2);
    expect(PUBLISH("m"), .headers = {DEFERRED});
    expect("PUT " MODEL("a"), OF_M(""));
    crash();
    expect_call("a", 1, "[2,4]");
    expect("DELETE " MODEL("a"), .headers = {DEFERRED});
    expect("DELETE " MODEL("m/versions/2"));
    crash();
    expect("GET " MODEL("a"), NULL, "404");
    expect_versions("m", "['1']");
}

TEST(restored_adapters_share_their_base_on_disk_and_in_memory) {
    start();
    load_file("m", large_file(), NULL);
    expect("PUT " MODEL("a"), "{'base':'m'}");
    expect("PUT " MODEL("b"), "{'base':'m','rank':4}");
    start();
    assert_int_equal(data_copies(), 1);
    assert_int_equal(used() / WEIGHT_BYTES, 1);
    expect("PUT " MODEL("c"), "{'base':'m'}");
    expect(CHECKPOINT);
    assert_true(metric("checkpoint_written_bytes_total") < WEIGHT_BYTES);
}

TEST(a_salvage_copies_the_adapters_that_are_whole) {
    start();
    load_file("m", scaling_file(1), NULL);
    expect("PUT " MODEL("a"), OF_M(""));
    expect("PATCH /v2/tensors/m%2Fb?offset=0", .bytes = "the base", .size = 8);
    expect(PUBLISH("m"));
    expect("PUT " MODEL("b"), OF_M(""));
    expect("PATCH /v2/tensors/a%2Fw%2FB?offset=0", .bytes = "unlisted", .size = 8);
    expect(CHECKPOINT);
    expect("PUT " MODEL("logged"), OF_M(",'version':1"));
    api_end(SIGKILL);
    expect_exit(format("--check-state %s/state", scratch_folder), 0, "is whole");
    spoil_and_salvage("the.base", "model \"b\"");
    expect("GET " MODEL("b"), NULL, "404");
    expect_call("a", 1, "[1,2]");
    spoil_and_salvage("unlisted", "\"a/w/B\" starts again from version 1");
    expect_tensor("a%2Fw%2FB", "[0,0]");
    expect("GET " MODEL("b"), NULL, "{'adapter':{'version':'2'}}");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test_alone(versions_pins_and_working_weights_are_kept),
        api_test_alone(an_unloaded_model_keeps_its_weights_and_frees_its_plans),
        api_test_alone(logged_calls_are_replayed_with_the_versions_that_they_had),
        api_test_alone(a_synced_call_saves_the_deferred_version_that_it_runs),
        api_test_alone(a_buffer_that_versions_share_is_written_once),
        api_test_alone(a_salvage_copies_the_versions_that_are_whole),
        api_test_alone(adapters_and_their_pins_are_kept),
        api_test_alone(an_adapters_training_is_replayed_from_its_seed_with_the_same_bits),
        api_test_alone(a_synced_change_saves_the_deferred_base_or_adapter_that_it_depends_on),
        api_test_alone(restored_adapters_share_their_base_on_disk_and_in_memory),
        api_test_alone(a_salvage_copies_the_adapters_that_are_whole),
    };
    return run_api_tests(tests);
}

#include "tests/api/api.h"
#include "tests/api/sample_state.h"
#include "tests/api/steps.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#define CHECKPOINT "POST /v2/checkpoint"
#define LISTING "cd state && md5sum *"

static const char *with_state(const char *options) {
    return format("--state-dir %s/state %s", scratch_folder, options);
}

static const char *epoch(void) {
    return format("Tensord-Epoch: %s", reply_header(expect("GET /v2"), "Tensord-Epoch"));
}

TEST(there_is_none_without_a_directory) {
    api_start("");
    expect(CHECKPOINT, NULL, "409 conflict: --state-dir");
    assert_non_null(strstr(daemon_output(&tensord), "memory only"));
}

TEST(a_clean_stop_keeps_everything_and_the_epoch) {
    api_start(with_state(""));
    create_sample_state();
    const char *before = epoch();
    api_start(with_state(""));
    expect("GET /v2/tensors", .headers = {before});
    api_start(with_state(""));
    expect("GET /v2/tensors", .headers = {before});
    expect_sample_state();
}

TEST(a_crash_takes_deferred_changes_back_and_changes_the_epoch) {
    api_start(with_state(""));
    api_start(with_state("--durability deferred"));
    create_sample_state();
    expect(CHECKPOINT);
    put_tensor("w", "[0,0]");
    const char *before = epoch();
    api_end(SIGKILL);
    api_start(with_state(""));
    expect("DELETE /v2/tensors/empty", NULL, "409 epoch_mismatch", .headers = {before});
    expect_sample_state();
}

TEST(a_checkpoint_moves_between_devices) {
    api_start(with_state(""));
    create_sample_state();
    api_start(with_state("--device cpu"));
    expect("PATCH /v2/tensors/b", NULL, NULL, BYTES((float[]){1}));
    api_start(with_state(""));
    expect_sample_state();
}

TEST(the_first_format_still_opens) {
    shell("cp -r %s/fixtures/state-v1 state", realpath(test_data_folder(), (char[4096]){0}));
    api_start(with_state(""));
    expect_sample_state();
}

TEST(a_restored_program_that_cannot_be_called_is_logged_and_not_ready) {
    api_start(with_state(""));
    put_tensor("a", "[0.5]");
    put_tensor("b", "[1]");
    expect("PUT /v2/optimizers/opt", "{'params':['a']}");
    expect(
        "PUT /v2/models/fit",
        "{'steps':[{'op':'binary_cross_entropy','inputs':{'y_pred':'a','y_true':[1],'weight':'b'}},"
        "{'op':'minimize','inputs':{'loss':'loss'},'parameters':{'optimizer':'opt'}}]}");
    expect("GET /v2/models/fit/ready");
    expect("DELETE /v2/optimizers/opt");
    expect("GET /v2/models/fit/ready");
    expect("PUT /v2/optimizers/opt", "{'params':['a','b']}");
    api_start(with_state(""));
    daemon_await_output(&tensord, "stored program \"fit\" of tenant \"default\" cannot be called");
    expect("GET /v2/models/fit/ready", NULL, "400 bad_program: input 'weight' is being trained");
    assert_non_null(strstr(expect("POST /v2/repository/index")->body.data, "\"UNAVAILABLE\""));
}

TEST(the_interval_saves_what_has_changed) {
    api_start(with_state("--checkpoint-interval 1 --durability deferred"));
    put_tensor("w", "[1]");
    for (int attempts = 0; metric("checkpoint_unsaved_changes") > 0;) assert_true(retry(&attempts));
    expect(CHECKPOINT);
    const double count = metric("checkpoints_total");
    expect(CHECKPOINT);
    assert_true(metric("checkpoints_total") == count);
    api_end(SIGKILL);
    api_start(with_state(""));
    expect_tensor("w", "[1]");
}

TEST(a_ttl_survives) {
    api_start(with_state(""));
    expect("PUT /v2/tensors/brief?ttl=1", "[1]");
    api_start(with_state(""));
    eventually("GET /v2/tensors", NULL, "{'tensors':[]}");
}

static double bytes_checkpointed(void) {
    const double before = metric("checkpoint_written_bytes_total");
    expect(CHECKPOINT);
    return metric("checkpoint_written_bytes_total") - before;
}

TEST(a_round_keeps_its_parameters_for_a_flush) {
    api_start(with_state(""));
    put_tensor("w", "[0]");
    expect("PUT /v2/optimizers/o", "{'params':['w'],'algorithm':'sgd','accumulate':2}");
    expect("POST /v2/optimizers/o/step",
           "{'inputs':{'w':[8]},'parameters':{'grad_scale':4,'lr':9,'lr.0':0.25}}");
    api_start(with_state(""));
    expect("POST /v2/optimizers/o/flush");
    expect_tensor("w", "[-0.5]");
}

TEST(only_what_changed_is_written_and_waste_is_dropped) {
    api_start(with_state(""));
    expect("PUT /v2/tensors/large?shape=1000000&fill=1");
    put_tensor("kept", "[7]");
    assert_true(bytes_checkpointed() > 4e6);
    put_tensor("small", "[1]");
    assert_true(bytes_checkpointed() < 2000);
    api_start(with_state(""));
    put_tensor("small", "[2]");
    assert_true(bytes_checkpointed() < 2000);
    expect("PATCH /v2/tensors/large", NULL, NULL, BYTES((float[]){5}));
    assert_true(bytes_checkpointed() > 4e6);
    expect("POST /v2/tensors/small/move", "{'to':'large'}");
    expect(CHECKPOINT);
    assert_true(strtol(shell("cat state/data* state/index* state/manifest* | wc -c"), NULL, 10) <
                4000);
    api_start(with_state(""));
    expect_tensor("kept", "[7]");
    expect_tensor("large", "[2]");
}

static void train(const char *name, int steps) {
    expect(RUN, format("{'inputs':{'p':'%s'},'steps':[" UNARY("mish", "p", "a") "," BINARY(
                           "mul", "a", "p",
                           "b") "," UNARY("mean", "b",
                                          "loss") "," MINIMIZE("loss") "],'parameters':{'repeat':%"
                                                                       "d,'optimizer':'%s'}}",
                       name, steps, name));
}

TEST(training_resumes_to_the_same_bits) {
    api_start(with_state(""));
    for (const char *name = "a\0b\0"; *name; name += 2) {
        expect(format("PUT /v2/tensors/%s?datatype=FP16", name), "[0.3,-1.7,2.9,0.01,5]");
        expect(format("PUT /v2/optimizers/%s", name),
               format("{'params':['%s'],'algorithm':'adamw','accumulate':2}", name));
    }
    train("a", 100);
    train("b", 37);
    api_start(with_state(""));
    train("b", 63);
    char *files[2];
    size_t size = 0;
    for (int i = 0; i < 2; i++) {
        const Text *body = &expect(format("GET /v2/optimizers/%c/state", 'a' + i))->body;
        size = sizeof(int64_t) + 15 * sizeof(float);
        files[i] = memcpy(malloc(size), body->data + body->size - size, size);
    }
    assert_memory_equal(files[0], files[1], size);
    free(files[0]);
    free(files[1]);
}

static void expect_refusal(const char *options, const char *message) {
    char *before = strdup(shell(LISTING));
    Daemon other;
    daemon_spawn(&other,
                 format("--listen 127.0.0.1:0 --device %s %s", test_device(), with_state(options)));
    assert_int_equal(daemon_wait(&other), 1);
    if (!strstr(daemon_output(&other), message))
        report_unmet("expected %s in\n%s", message, daemon_output(&other));
    close(other.output);
    assert_string_equal(shell(LISTING), before);
    free(before);
}

TEST(a_directory_that_cannot_be_used_stops_the_start_untouched) {
    static const char *const damage[][2] = {
        {"printf x | dd of=$(ls data*) bs=1 seek=2000 conv=notrunc status=none",
         "checksum is wrong"},
        {"truncate -s -1 data*", "ends too soon"},
        {"rm data*", "missing"},
        {"sed -i s,tensor/small,tensor/smell, data*", "missing"},
        {"rm manifest.jsonl", "missing"},
        {"sed -i s/default/defaulT/ manifest.jsonl", "damaged"},
        {"sed -i s/large/lurge/ index*", "damaged"},
        {"rm index*", "missing"},
        {"rm log*", "missing"},
        {"truncate -s 0 log*", "damaged"},
        {"sed -i '1s/format\":2/format\":1/' manifest.jsonl", "damaged"},
        {"truncate -s 0 manifest.jsonl", "damaged"},
        {"sed -i '1s/format\":2/format\":3/' manifest.jsonl", "newer tensord"},
    };
    api_start(with_state(""));
    expect("PUT /v2/tensors/large?shape=1000000&fill=1");
    expect("PUT /v2/tensors/small?shape=1&fill=1");
    expect(CHECKPOINT);
    expect_refusal("", "another daemon");
    api_stop();
    expect_refusal("--memory-limit 1M", "--memory-limit");
    shell("mv state whole");
    for (size_t i = 0; i < COUNT_OF(damage); i++) {
        shell("rm -rf state && cp -r whole state && cd state && %s", damage[i][0]);
        expect_refusal("", damage[i][1]);
    }
}

static void limit_file_size(rlim_t bytes) {
    assert_int_equal(
        prlimit(tensord.pid, RLIMIT_FSIZE, &(struct rlimit){bytes, RLIM_INFINITY}, NULL), 0);
}

TEST(a_full_disk_fails_the_checkpoint_and_keeps_the_last) {
    api_start(with_state("--durability deferred"));
    put_tensor("w", "[1]");
    expect(CHECKPOINT);
    limit_file_size(1 << 20);
    expect("PUT /v2/tensors/large?shape=1000000&fill=1");
    put_tensor("w", "[2]");
    expect(CHECKPOINT, NULL, "507 disk_full");
    assert_true(metric("checkpoint_failures_total") == 1);
    assert_true(metric("checkpoint_age_seconds") > 0);
    limit_file_size(RLIM_INFINITY);
    expect(CHECKPOINT);
    limit_file_size(1 << 20);
    expect("PUT /v2/tensors/large?shape=1000000&fill=2");
    put_tensor("w", "[3]");
    assert_int_equal(api_end(SIGTERM), 1);
    api_start(with_state(""));
    expect_tensor("w", "[2]");
}

static atomic_bool is_done;

static void *checkpoint_constantly(void *failures) {
    Client own = {.port = tensord.port};
    while (!is_done) *(int *)failures += client_send(&own, &(Request){CHECKPOINT})->status != 200;
    client_close(&own);
    return NULL;
}

TEST(a_checkpoint_never_causes_a_507) {
    // Room for the parameter, its moments, a gradient and one more.
    api_start(with_state("--memory-limit 21M"));
    expect("PUT /v2/tensors/w?shape=1048576&fill=1");
    expect("PUT /v2/tensors/g?shape=1048576&fill=1");
    expect("PUT /v2/optimizers/opt", "{'params':['w']}");
    pthread_t thread;
    int failures = 0;
    pthread_create(&thread, NULL, checkpoint_constantly, &failures);
    for (int i = 0; i < 30; i++) {
        expect("POST /v2/optimizers/opt/step", "{'inputs':{'w':'g'}}");
        for (int k = 0; k < 2; k++) expect("PUT /v2/tensors/g?shape=1048576&fill=1");
    }
    is_done = true;
    pthread_join(thread, NULL);
    assert_int_equal(failures, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test_alone(there_is_none_without_a_directory),
        api_test_alone(a_clean_stop_keeps_everything_and_the_epoch),
        api_test_alone(a_crash_takes_deferred_changes_back_and_changes_the_epoch),
        api_test_alone(a_checkpoint_moves_between_devices),
        api_test_alone(the_first_format_still_opens),
        api_test_alone(a_restored_program_that_cannot_be_called_is_logged_and_not_ready),
        api_test_alone(the_interval_saves_what_has_changed),
        api_test_alone(a_ttl_survives),
        api_test_alone(a_round_keeps_its_parameters_for_a_flush),
        api_test_alone(only_what_changed_is_written_and_waste_is_dropped),
        api_test_alone(training_resumes_to_the_same_bits),
        api_test_alone(a_directory_that_cannot_be_used_stops_the_start_untouched),
        api_test_alone(a_full_disk_fails_the_checkpoint_and_keeps_the_last),
        api_test_alone(a_checkpoint_never_causes_a_507),
    };
    return run_api_tests(tests);
}

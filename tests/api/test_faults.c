// Fails each allocation, write and piece of device work of a request in turn.
#include "tests/api/api.h"
#include "tests/api/sample_models.h"
#include "tests/api/sample_state.h"
#include "tests/api/steps.h"
#include "tests/faults/faults.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

static Faults *faults;

static void start(void) {
    const char *daemon = getenv("TENSORD_TEST_DAEMON");
    const char *path = format("%s/faults", scratch_folder);
    const int file = open(path, O_RDWR | O_CREAT, 0600);
    assert_int_equal(ftruncate(file, sizeof *faults), 0);
    faults = mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    api_start(format("TENSORD_TEST_DAEMON=%s-faulty " FAULTS_VARIABLE
                     "=%s --device cpu --state-dir %s/state",
                     daemon ? daemon : "build/bin/tensord", path, scratch_folder));
}

static void describe_state(Text *state) {
    static const char *const lines[] = {
        "GET /v2/tensors?format=safetensors", "GET /v2/optimizers", "GET /v2/optimizers/adam/state",
        "GET /v2/optimizers/opt/state", "POST /v2/repository/index"};
    state->size = 0;
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        const Text *body = &client_send(&client, &(Request){lines[i]})->body;
        text_append(state, body->data, body->size);
    }
}

static json_int_t memory_used(void) {
    return number_from("GET /v2", "memory", "used");
}

// Returns the reply's status, or -1 if the request ended before the fault's turn.
static long send_with_fault(const Request *request, InjectedFault kind, int turn) {
    faults->kind = kind;
    faults->countdown = turn;
    // On a new connection, since libcurl would send it again if an old one closed.
    client_close(&client);
    const long status = client_send(&client, request)->status;
    return atomic_exchange(&faults->countdown, 0) > 0 ? -1 : status;
}

static void go_back(void) {
    if (daemon_is_running(&tensord) && metric("log_failed") == 1) api_end(SIGKILL);
    api_stop();
    shell("rm -r state && cp -r before state");
    start();
}

// A request may still succeed, or say that it was applied. Otherwise nothing may have changed.
static int fail_each_in_turn(const Request *request, InjectedFault kind) {
    Text before = {0};
    Text after = {0};
    go_back();
    describe_state(&before);
    const json_int_t used = memory_used();
    int turn = 1;
    for (long status = 0; (status = send_with_fault(request, kind, turn)) >= 0; turn++) {
        const char *reply = format("%s", client.reply.body.data);
        const bool was_applied = status == 200 || strstr(reply, "was applied");
        if (!was_applied && status != 507 && status != 0)
            report_unmet("%s, fault %d at turn %d: %ld %s", request->line, kind, turn, status,
                         reply);
        describe_state(&after);
        const bool is_same =
            after.size == before.size && memcmp(after.data, before.data, after.size) == 0;
        if (!was_applied && status != 0 && (!is_same || memory_used() != used))
            report_unmet("%s, fault %d at turn %d: it changed something", request->line, kind,
                         turn);
        if (was_applied || !is_same) go_back();
    }
    text_free(&before);
    text_free(&after);
    return turn - 1;
}

static void keep_sample_state(void) {
    start();
    create_sample_state();
    api_stop();
    shell("cp -r state before");
}

static const Request changes[] = {
    {"PUT /v2/tensors/new?ttl=100", "[1,2]", .headers = {"Idempotency-Key: k"}},
    {"PATCH /v2/tensors/b", "abcd"},
    {"POST /v2/tensors/empty/move", "{'to':'new'}"},
    {INFER("adam_step"), "{'inputs':{'params':'w','grad':[1,2],'m':'w','v':[1,1]},'parameters':{'"
                         "store.new_params':'w','store.new_m':'m'}}"},
    {"POST /v2/optimizers/adam/step", "{'inputs':{'half':[1,2],'b':3},'outputs':['b']}"},
    {"POST /v2/optimizers/opt/step", "{'inputs':{'w':[1,2]},'parameters':{'worker':'z'}}"},
    {"PATCH /v2/optimizers/adam", "{'params':['b'],'lr':2}"},
    {"PUT /v2/optimizers/new", "{'params':['empty']}"},
    {"POST /v2/optimizers/adam/reset"},
    {"POST /v2/optimizers/opt/flush"},
    {RUN, "{'steps':[" SHRINK "],'parameters':{'store.squares':'new'}}"},
    {"PUT /v2/models/new", "{'steps':[" SHRINK "]}"},
};

TEST(lack_of_memory_is_an_error_with_no_leak_and_no_change) {
    keep_sample_state();
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        assert_true(fail_each_in_turn(&changes[i], FAULT_HOST_MEMORY) > 0);
        fail_each_in_turn(&changes[i], FAULT_DEVICE_MEMORY);
    }
    go_back();
    Text file = {0};
    const Text *saved = &expect("GET /v2/optimizers/adam/state")->body;
    text_append(&file, saved->data, saved->size);
    for (InjectedFault kind = FAULT_HOST_MEMORY; kind <= FAULT_DEVICE_MEMORY; kind++) {
        assert_true(fail_each_in_turn(&(Request){"POST /v2/tensors", .bytes = file.data, file.size},
                                      kind) > 0);
        assert_true(fail_each_in_turn(
                        &(Request){"PUT /v2/optimizers/adam/state", .bytes = file.data, file.size},
                        kind) > 0);
    }
    text_free(&file);
}

TEST(a_model_too_is_left_as_it_was_by_lack_of_memory) {
    start();
    load_file("m", scaling_file(1), NULL);
    load_file("unheld", scaling_file(2), NULL);
    expect(PUBLISH("m"));
    expect("PUT " MODEL("p"), STORING("'name':'m'"));
    api_stop();
    shell("cp -r state before");
    Text file = summing_file();
    const Request requests[] = {
        {"PUT " MODEL("m?format=onnx&batching=false"), .bytes = file.data, file.size},
        {PUBLISH("m")},
        {PUBLISH("p")},
        {"PUT " MODEL("new"), STORING("'name':'m','version':1")},
        {"PATCH /v2/tensors/m%2Fb", "abcd"},
        {"DELETE " MODEL("m/versions/2")},
        {"DELETE " MODEL("unheld")},
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        assert_true(fail_each_in_turn(&requests[i], FAULT_HOST_MEMORY) > 0);
        fail_each_in_turn(&requests[i], FAULT_DEVICE_MEMORY);
    }
    text_free(&file);
}

static bool state_is(const Text *wanted) {
    Text state = {0};
    describe_state(&state);
    const bool is_same =
        state.size == wanted->size && memcmp(state.data, wanted->data, state.size) == 0;
    text_free(&state);
    return is_same;
}

// Once the log has failed the change may stand or not, and is whole if it does.
static void check_after_disk_fault(long status, const Text *before, const Text *after) {
    const bool has_log_failed = metric("log_failed") == 1;
    assert_true(has_log_failed ? status == 500 : status == 200 || status == 500 || status == 507);
    if (has_log_failed) expect_answer("PUT /v2/tensors/more", "[1]", "500 storage_failed: restart");
    expect(INFER("relu"), "{'inputs':{'x':[1]}}");
    if (!has_log_failed) assert_true(state_is(status == 200 ? after : before));
    api_end(SIGKILL);
    start();
    assert_true((status != 200 && state_is(before)) ||
                ((status == 200 || has_log_failed) && state_is(after)));
}

// Returns how many of the faults stopped the log.
static int fail_the_disk_in_turn(const Request *request, InjectedFault kind) {
    Text before = {0};
    Text after = {0};
    int stops = 0;
    go_back();
    describe_state(&before);
    assert_int_equal(client_send(&client, request)->status, 200);
    describe_state(&after);
    for (int turn = 1;; turn++) {
        go_back();
        const long status = send_with_fault(request, kind, turn);
        if (status < 0) break;
        stops += metric("log_failed") == 1;
        if (kind == FAULT_DISK_FULL && turn == 1) assert_int_equal(status, 507);
        check_after_disk_fault(status, &before, &after);
    }
    text_free(&before);
    text_free(&after);
    return stops;
}

TEST(a_change_that_the_disk_fails_is_whole_or_absent) {
    enum { FILE_OF_ITS_OWN = 600000 };
    char *bytes = patterned_bytes(FILE_OF_ITS_OWN);
    const Request upload = {"PUT /v2/tensors/new?format=raw", .bytes = bytes, FILE_OF_ITS_OWN};
    keep_sample_state();
    for (InjectedFault kind = FAULT_DISK; kind <= FAULT_DISK_FULL; kind++) {
        for (size_t i = 0; i < COUNT_OF(changes); i++)
            assert_true(fail_the_disk_in_turn(&changes[i], kind) > 0);
        assert_true(fail_the_disk_in_turn(&upload, kind) > 0);
    }
    free(bytes);
}

TEST(deleting_frees_a_disk_that_uploads_have_filled) {
    enum { DISK = 12 << 20, LARGE = 600000, SMALL = 100000 };
    char *bytes = patterned_bytes(LARGE);
    start();
    faults->disk_bytes = DISK;
    expect("PUT /v2/tensors/unsaved?shape=250000&fill=1");
    int count = 0;
    for (const size_t *size = (size_t[]){LARGE, SMALL, 0}; *size; size++)
        while (client_send(&client, &(Request){format("PUT /v2/tensors/t%d?format=raw", count),
                                               .bytes = bytes, *size})
                   ->status == 200)
            assert_true(++count < 100);
    expect("PUT /v2/tensors/more?format=raw", NULL, "507 disk_full: left for checkpoints", bytes,
           LARGE);
    // What is left must hold the tensor that no checkpoint has.
    assert_in_range(strtol(shell("cat state/* | wc -c"), NULL, 10), DISK / 2, DISK - 1100000);
    expect("DELETE /v2/tensors?prefix=t");
    for (int attempts = 0; strtol(shell("cat state/* 2>&1 | wc -c"), NULL, 10) > DISK / 4;)
        assert_true(retry(&attempts));
    expect("PUT /v2/tensors/more?format=raw", NULL, NULL, bytes, LARGE);
    free(bytes);
}

TEST(what_was_trained_when_the_log_failed_cannot_be_read) {
    const Request step = {"POST /v2/optimizers/adam/step", "{'inputs':{'b':3}}"};
    keep_sample_state();
    for (int turn = 1; turn == 1 || metric("log_failed") == 0; turn++) {
        go_back();
        assert_int_not_equal(send_with_fault(&step, FAULT_DISK, turn), -1);
    }
    expect_answer("GET /v2/tensors/b", NULL, "500 storage_failed");
    expect_answer(INFER("relu"), "{'inputs':{'x':'b'}}", "500 storage_failed");
    expect("GET /v2/tensors/w");
    expect("GET /v2/health/ready");
    assert_int_equal(api_end(SIGTERM), 1);
}

TEST(a_failed_checkpoint_leaves_a_whole_one) {
    keep_sample_state();
    for (InjectedFault kind = FAULT_HOST_MEMORY; kind <= FAULT_DISK; kind += FAULT_DISK) {
        long status = 0;
        for (int turn = 1; status >= 0; turn++) {
            go_back();
            put_tensor("new", "[1]");
            status = send_with_fault(&(Request){"POST /v2/checkpoint"}, kind, turn);
            // A mark in the log and the spare manifest can be done without.
            if (kind == FAULT_DISK && status > 200) assert_int_equal(status, 500);
            if (turn % 2 == 0 && metric("log_failed") == 0) expect("POST /v2/checkpoint");
            api_end(SIGKILL);
            start();
            expect_tensor("new", "[1]");
            expect_sample_state();
        }
    }
}

TEST(a_lost_device_ends_the_daemon_without_a_checkpoint) {
    int losses = 0;
    keep_sample_state();
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        for (int turn = 1;; turn++, losses++) {
            go_back();
            put_tensor("logged", "[1]");
            const long status = send_with_fault(&changes[i], FAULT_DEVICE_WORK, turn);
            if (status < 0) break;
            assert_int_equal(status, 503);
            assert_int_not_equal(client_send(&client, &(Request){"GET /v2/health/live"})->status,
                                 200);
            assert_int_not_equal(client_send(&client, &(Request){"GET /v2/health/ready"})->status,
                                 200);
            assert_int_equal(api_end(0), 1);
            shell("diff -x 'log-*' state before");
            start();
            expect_tensor("logged", "[1]");
            expect_sample_state();
        }
    }
    assert_true(losses > 0);
}

// Only the first after a start is sure to be, since no sync has been timed by then.
TEST(a_step_that_is_logged_beside_its_update_is_whole_or_absent) {
    const Request step = {"POST /v2/optimizers/adam/step", "{'inputs':{'b':3}}"};
    Text after = {0};
    keep_sample_state();
    go_back();
    faults->overlaps = true;
    assert_true(fail_the_disk_in_turn(&step, FAULT_DISK) > 0);

    go_back();
    expect(step.line, "{'inputs':{'b':1e38}}", "422 bad_gradient");
    api_end(SIGKILL);
    start();
    expect_sample_state();

    go_back();
    assert_int_equal(client_send(&client, &step)->status, 200);
    describe_state(&after);
    go_back();
    assert_int_equal(send_with_fault(&step, FAULT_DEVICE_WORK, 1), 503);
    assert_non_null(strstr(client.reply.body.data, "may stand"));
    assert_int_equal(api_end(0), 1);
    start();
    assert_true(state_is(&after));
    text_free(&after);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test_alone(lack_of_memory_is_an_error_with_no_leak_and_no_change),
        api_test_alone(a_model_too_is_left_as_it_was_by_lack_of_memory),
        api_test_alone(a_change_that_the_disk_fails_is_whole_or_absent),
        api_test_alone(deleting_frees_a_disk_that_uploads_have_filled),
        api_test_alone(what_was_trained_when_the_log_failed_cannot_be_read),
        api_test_alone(a_failed_checkpoint_leaves_a_whole_one),
        api_test_alone(a_lost_device_ends_the_daemon_without_a_checkpoint),
        api_test_alone(a_step_that_is_logged_beside_its_update_is_whole_or_absent),
    };
    return run_api_tests(tests);
}

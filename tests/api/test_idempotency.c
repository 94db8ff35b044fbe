#include "tests/api/api.h"
#include "tests/api/steps.h"
#include "tests/api/wire.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define STEP "POST /v2/optimizers/opt/step"
#define ONE "{'inputs':{'w':[2,2]},'outputs':['w']}"
#define KEY(key) .headers = {"Idempotency-Key: " key}
#define REPLAYED "Idempotent-Replayed"

static void start(void) {
    api_start(format("--state-dir %s", scratch_folder));
}

static void start_training(void) {
    start();
    put_tensor("w", "[8,-16]");
    expect("PUT /v2/optimizers/opt", HALVING);
}

TEST(a_repeat_gets_the_first_reply_also_after_a_restart) {
    const char *first = "{'parameters':{'step':1},'outputs':[{'data':[7,-17]}]}";
    start_training();
    expect_header(expect(STEP, ONE, first, KEY("a")), REPLAYED, "");
    expect(STEP, ONE, NULL, KEY("b"));
    expect_header(expect(STEP, ONE, first, KEY("a")), REPLAYED, "true");
    expect(STEP, "{'inputs':{'w':[1,1]}}", "409 key_reused", KEY("a"));
    expect("POST /v2/optimizers/opt/reset", ONE, "409 key_reused", KEY("a"));
    expect("POST /v2/checkpoint");
    api_end(SIGKILL);
    start();
    expect_header(expect(STEP, ONE, first, KEY("a")), REPLAYED, "true");
    expect_tensor("w", "[6,-18]");
}

TEST(a_repeat_is_replayed_where_it_would_now_be_refused) {
    static const char zeros[20 << 20];
    const Request create = {
        "PUT /v2/tensors/t?format=raw", BYTES(zeros), {"Idempotency-Key: c", "If-None-Match: *"}};
    start();
    const char *etag = reply_header(expect_reply(&create), "ETag");
    expect_header(expect_reply(&create), "ETag", etag);
    for (int i = 0; i < 2; i++) expect("DELETE /v2/tensors/t", KEY("d"));
}

TEST(refusals_and_reads_are_not_remembered) {
    start();
    expect("DELETE /v2/tensors/t", NULL, "404", KEY("a"));
    put_tensor("t", "[1]");
    for (int i = 0; i < 2; i++)
        expect_header(expect(INFER("relu"), "{'inputs':{'x':'t'}}", KEY("a")), REPLAYED, "");
    expect_header(expect("DELETE /v2/tensors/t", KEY("a")), REPLAYED, "");
    expect("DELETE /v2/tensors/t", NULL, "400 bad_name: Idempotency-Key",
           .headers = {format("Idempotency-Key: %0256d", 0)});
}

TEST(a_large_reply_is_not_kept) {
    const char *call = "{'inputs':{'x':'t'},'outputs':['y'],'parameters':{'store.y':'t'}}";
    start();
    expect("PUT /v2/tensors/t?shape=100000&fill=1");
    expect(INFER("sigmoid"), call, KEY("a"));
    expect(INFER("sigmoid"), call, "409 already_applied", KEY("a"));
}

static void *train_for_a_while(void *replayed) {
    Client own = {.port = tensord.port};
    const Reply *reply = client_send(
        &own, &(Request){RUN, "{'steps':[" SHRINK "],'parameters':{'repeat':2000}}", KEY("race")});
    *(int *)replayed = reply->status == 200 ? *reply_header(reply, REPLAYED) != '\0' : 100;
    client_close(&own);
    return NULL;
}

TEST(repeats_that_race_the_first_wait_for_it) {
    enum { RACERS = 8 };
    pthread_t threads[RACERS];
    int replayed[RACERS];
    int total = 0;
    start_training();
    for (int i = 0; i < RACERS; i++)
        pthread_create(&threads[i], NULL, train_for_a_while, &replayed[i]);
    for (int i = 0; i < RACERS; i++) {
        pthread_join(threads[i], NULL);
        total += replayed[i];
    }
    assert_int_equal(total, RACERS - 1);
    expect("GET /v2/optimizers/opt", NULL, "{'step':2000}");
}

TEST(a_stalled_first_attempt_holds_up_no_second) {
    start();
    const int stalled = wire_start_upload("PUT /v2/tensors/t", "Idempotency-Key: a\r\n", 3);
    expect("PUT /v2/tensors/t", "[1]", KEY("a"));
    put_tensor("t", "[2]");
    wire_send(stalled, "[1]", 3);
    assert_int_equal(wire_status(stalled), 200);
    close(stalled);
    expect_tensor("t", "[2]");
}

#define ENDLESS "{'steps':[" SHRINK "],'parameters':{'repeat':1e15}}"

static int start_endless_training(void) {
    start_training();
    Text body = {0};
    append_requoted(&body, ENDLESS);
    const int socket =
        wire_request(RUN, format("Idempotency-Key: a\r\nContent-Length: %zu\r\n", body.size));
    wire_send(socket, body.data, body.size);
    text_free(&body);
    expect("GET /v2/optimizers/opt?wait_step=20");
    return socket;
}

// Also after a further restart.
static void expect_retry_counts_the_runs(void) {
    for (int i = 0; i < 2; i++, start()) {
        const Reply *reply = client_send(&client, &(Request){RUN, ENDLESS, KEY("a")});
        assert_int_equal(reply->status, 409);
        assert_string_equal(json_string_value(json_object_get(reply->json, "code")),
                            "partly_applied");
        const json_int_t completed = json_integer_value(json_object_get(reply->json, "completed"));
        assert_true(completed >= 20);
        assert_int_equal(number_from("GET /v2/optimizers/opt", NULL, "step"), completed);
        put_tensor("other", "[1]");
    }
}

TEST(a_retry_after_a_crash_learns_how_many_runs_were_completed) {
    const int socket = start_endless_training();
    expect("POST /v2/checkpoint");
    api_end(SIGKILL);
    close(socket);
    start();
    expect_retry_counts_the_runs();
}

TEST(so_does_a_retry_after_a_drain) {
    const int socket = start_endless_training();
    start();
    close(socket);
    expect_retry_counts_the_runs();
}

TEST(so_does_a_retry_after_a_lost_connection) {
    close(start_endless_training());
    expect_retry_counts_the_runs();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test_alone(a_repeat_gets_the_first_reply_also_after_a_restart),
        api_test_alone(a_repeat_is_replayed_where_it_would_now_be_refused),
        api_test_alone(refusals_and_reads_are_not_remembered),
        api_test_alone(a_large_reply_is_not_kept),
        api_test_alone(repeats_that_race_the_first_wait_for_it),
        api_test_alone(a_stalled_first_attempt_holds_up_no_second),
        api_test_alone(a_retry_after_a_crash_learns_how_many_runs_were_completed),
        api_test_alone(so_does_a_retry_after_a_drain),
        api_test_alone(so_does_a_retry_after_a_lost_connection),
    };
    return run_api_tests(tests);
}

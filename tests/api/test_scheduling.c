// Calls that wait, give way and stop. Nothing here is timed: the endless program is only so long
// that a test would give up before it ends.
#include "tests/api/api.h"
#include "tests/api/caller.h"
#include "tests/api/steps.h"
#include "tests/api/wire.h"

#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#define LIST "GET /v2/requests"
#define NONE "{'requests':[]}"
#define RUNNING "{'state':'running'}"
#define QUEUED "{'state':'queued'}"
#define STORING "{'parameters':{'store.y':'kept'}}"
#define RELU INFER("relu"), "{'inputs':{'x':[-1,2]}}", "{'outputs':[{'data':[0,2]}]}"

enum { ENDLESS_PRODUCTS = 4000, MOST_QUEUED = 4 };

#define begin(...) begin_request((Request){__VA_ARGS__})
static Caller *begin_request(Request request) {
    Caller *pending = calloc(1, sizeof *pending);
    assert_non_null(pending);
    *pending = (Caller){.client = {.port = client.port, .token = client.token}, .request = request};
    caller_start(pending);
    return pending;
}

// Returns the reply's `completed`.
static json_int_t end(Caller *pending, long status, const char *code) {
    const Reply *reply = caller_join(pending);
    if (reply->status != status ||
        (code && !strstr(reply->body.data, format("\"code\":\"%s\"", code))))
        report_unmet("%s: %ld %s", pending->request.line, reply->status, reply->body.data);
    const json_int_t completed = json_integer_value(json_object_get(reply->json, "completed"));
    client_close(&pending->client);
    free(pending);
    return completed;
}

static const char *path_of_request(size_t position) {
    const json_t *listed =
        json_array_get(json_object_get(expect(LIST)->json, "requests"), position);
    assert_non_null(listed);
    return format("DELETE /v2/requests/%s", json_string_value(json_object_get(listed, "id")));
}

static json_int_t cancel(size_t position, Caller *pending) {
    expect(path_of_request(position));
    return end(pending, 409, "cancelled");
}

// `y` is the mean of m to the power of `count` + 1, times `w`.
static void put_products(const char *name, int count, bool trains) {
    Text text = {0};
    text_append_string(&text, "{'outputs':['y'],'steps':[" UNARY("sin", "m", "p0") ",");
    for (int i = 0; i < count; i++)
        text_printf(&text, BINARY("matmul", "p%d", "m", "p%d") ",", i, i + 1);
    text_printf(&text, UNARY("mean", "p%d", "mean") "," BINARY("mul", "mean", "w", "y") "%s]}",
                count, trains ? "," MINIMIZE("y") : "");
    expect(format("PUT /v2/models/%s", name), text.data);
    text_free(&text);
}

static void furnish(const char *tenant) {
    const int size = strcmp(test_device(), "cpu") == 0 ? 1024 : 8192;
    client.token = tenant;
    expect(format("PUT /v2/tensors/m?shape=%d,%d&fill=%.17g", size, size, 1.0 / size));
    expect("PUT /v2/tensors/w", "3");
    expect("PUT /v2/tensors/kept", "7");
    expect("PUT /v2/optimizers/opt", HALVING);
    put_products("endless", ENDLESS_PRODUCTS, false);
    put_products("training", ENDLESS_PRODUCTS, true);
    put_products("brief", 4, false);
}

static void restart(void) {
    api_start(format(
        "--tenants %s/tenants --state-dir %s/state --max-queue %d --drain-timeout 600 --threads 2",
        scratch_folder, scratch_folder, MOST_QUEUED));
    client.token = "a";
}

static void write_tenants(const char *weight) {
    shell("printf '{\"tenants\":[{\"name\":\"a\",\"token_sha256\":\"%%.64s\"},"
          "{\"name\":\"b\",\"token_sha256\":\"%%.64s\",\"weight\":%s}]}' "
          "\"$(printf a | sha256sum)\" \"$(printf b | sha256sum)\" >new && mv new tenants",
          weight);
}

static void start(void) {
    write_tenants("2.5");
    restart();
    furnish("a");
}

static void expect_unchanged(void) {
    eventually(LIST, NULL, NONE);
    expect_tensor("kept", "[7]");
    expect_tensor("w", "[3]");
    expect("GET /v2/optimizers/opt", NULL, "{'step':0}");
}

static void check_cancelling(void) {
    Caller *first = begin(INFER("training"), "{'id':'mine'}");
    eventually(
        LIST, NULL,
        "{'requests':[{'model':'training','request_id':'mine','state':'running','priority':0}]}");
    const char *path = path_of_request(0);
    client.token = "b";
    expect(LIST, NULL, NONE);
    expect_answer(path, NULL, "404 not_found");
    client.token = "a";
    expect(path);
    end(first, 409, "cancelled");
    expect_answer(path, NULL, "404 not_found");
    expect_answer("DELETE /v2/requests/1x", NULL, "404 not_found");
}

static void check_timeouts(void) {
    expect_answer(INFER("endless"), "{'parameters':{'store.y':'kept','timeout':100000}}",
                  "408 timeout: 100000");
    expect_answer(INFER("training"), "{'parameters':{'timeout':100000}}", "408 timeout");
    expect_answer("POST /v2/optimizers/opt/step", "{'inputs':{'w':1},'parameters':{'timeout':1}}",
                  "408 timeout");
    expect("PUT /v2/models/hasty",
           "{'steps':[" UNARY("relu", "w", "y") "],'outputs':['y'],'parameters':{'timeout':1}}");
    expect_answer(INFER("hasty"), "{}", "408 timeout");
    expect(INFER("hasty"), "{'parameters':{'timeout':18446744073709551615,'priority':null}}");
    expect_answer(INFER("hasty"), "{'parameters':{'timeout':-1}}", "400 bad_parameter: timeout");
    expect_answer(INFER("hasty"), "{'parameters':{'priority':'high'}}",
                  "400 bad_parameter: priority");
}

static void check_leaving(void) {
    const int sockets[] = {wire_request(INFER("training"), "Authorization: Bearer a\r\n"),
                           wire_request(INFER("training"), "Authorization: Bearer a\r\n")};
    eventually("GET /v2/usage", NULL, "{'running':1,'queued':1}");
    for (size_t i = 0; i < COUNT_OF(sockets); i++) close(sockets[i]);
}

static int status_after_half_close(const char *line) {
    const int socket = wire_request(line, "Authorization: Bearer a\r\n");
    assert_int_equal(shutdown(socket, SHUT_WR), 0);
    const int status = wire_status(socket);
    close(socket);
    return status;
}

static void check_half_closing(void) {
    assert_int_equal(status_after_half_close(INFER("training")), 408);
    daemon_await_output(&tensord, "slow call (client left)");
    // A repeat looks at its client between any two runs.
    expect("PUT /v2/models/repeated",
           "{'steps':[" UNARY("relu", "w", "y") "],'parameters':{'store.y':'copy','repeat':3}}");
    assert_int_equal(status_after_half_close(INFER("repeated")), 200);
}

static void check_removing_the_tenant(void) {
    Caller *running = begin(INFER("training"), "{}");
    eventually(LIST, NULL, "{'requests':[" RUNNING "]}");
    Caller *waiting = begin(INFER("endless"), STORING);
    eventually(LIST, NULL, "{'requests':[" RUNNING "," QUEUED "]}");
    shell("sed 's/\"a\"/\"renamed\"/' tenants >new && mv new tenants");
    assert_int_equal(kill(tensord.pid, SIGHUP), 0);
    end(running, 403, "forbidden");
    end(waiting, 403, "forbidden");
    write_tenants("2.5");
    assert_int_equal(kill(tensord.pid, SIGHUP), 0);
    eventually("GET /v2/tensors?prefix=kept", NULL, "{'tensors':[{'name':'kept'}]}");
    expect(INFER("brief"), "{}");
}

TEST(a_stopped_run_changes_nothing) {
    start();
    void (*const checks[])(void) = {check_cancelling, check_timeouts, check_leaving,
                                    check_half_closing, check_removing_the_tenant};
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        checks[i]();
        expect_unchanged();
    }
    Caller *running = begin(INFER("training"), "{}");
    eventually(LIST, NULL, "{'requests':[" RUNNING "]}");
    Caller *waiting = begin(INFER("endless"), STORING);
    eventually(LIST, NULL, "{'requests':[" RUNNING "," QUEUED "]}");
    assert_int_equal(api_end(SIGTERM), 0);
    end(running, 503, "unavailable");
    end(waiting, 503, "unavailable");
    restart();
    expect_unchanged();
}

static void check_waiters_hold_nothing(void) {
    Caller *waiting = begin(INFER("endless"), STORING);
    eventually(LIST, NULL, "{'requests':[" RUNNING "," QUEUED "]}");
    expect("PUT /v2/tensors/kept", "7");
    expect_answer(INFER("endless"), "{'parameters':{'timeout':30000}}", "408 timeout");
    cancel(1, waiting);
}

static void check_waits_for_locks_end(void) {
    expect_answer("POST /v2/optimizers/opt/step",
                  "{'inputs':{'w':1},'parameters':{'timeout':30000}}", "408 timeout");
    Caller *waiting = begin("POST /v2/optimizers/opt/step", "{'inputs':{'w':1}}");
    eventually(LIST, NULL,
               "{'requests':[" RUNNING ",{'model':'optimizer_step','state':'queued'}]}");
    cancel(1, waiting);
}

static void check_priority(void) {
    Caller *urgent = begin(INFER("endless"), "{'parameters':{'priority':1}}");
    eventually(LIST, NULL, "{'requests':[" QUEUED ",{'priority':1,'state':'running'}]}");
    cancel(1, urgent);
    eventually(LIST, NULL, "{'requests':[" RUNNING "]}");
}

static void check_full_queue(void) {
    Caller *waiting[MOST_QUEUED];
    for (size_t i = 0; i < MOST_QUEUED; i++) waiting[i] = begin(INFER("endless"), "{}");
    eventually(LIST, NULL,
               "{'requests':[" RUNNING "," QUEUED "," QUEUED "," QUEUED "," QUEUED "]}");
    expect_answer(INFER("endless"), STORING, "503 busy: --max-queue");
    expect_header(&client.reply, "Retry-After", "1");
    expect(RELU);
    assert_true(metric("model_queued_calls{tenant=\"a\",model=\"endless\"}") >= MOST_QUEUED);
    assert_true(metric("queued_calls{tenant=\"a\"}") >= MOST_QUEUED);
    for (size_t i = 0; i < MOST_QUEUED; i++) {
        const size_t left = json_array_size(json_object_get(expect(LIST)->json, "requests"));
        expect(path_of_request(left - 1));
        for (int attempts = 0;
             json_array_size(json_object_get(expect(LIST)->json, "requests")) == left;)
            assert_true(retry(&attempts));
    }
    for (size_t i = 0; i < MOST_QUEUED; i++) end(waiting[i], 409, "cancelled");
}

TEST(an_endless_program_keeps_nobody_out) {
    start();
    furnish("b");
    client.token = "a";
    const char *alone = format("%s", expect(INFER("brief"), "{}")->body.data);
    Caller *endless = begin(INFER("endless"), "{}");
    eventually(LIST, NULL, "{'requests':[" RUNNING "]}");
    for (const char *tenant = "b\0a\0"; *tenant; tenant += 2) {
        client.token = tenant;
        expect(RELU);
        assert_string_equal(expect(INFER("brief"), "{}")->body.data, alone);
    }
    check_waiters_hold_nothing();
    check_waits_for_locks_end();
    check_priority();
    check_full_queue();
    assert_true(metric("model_device_seconds_total{tenant=\"a\",model=\"endless\"}") > 0.01);
    cancel(0, endless);
    expect_unchanged();
    expect("GET /v2/usage", NULL, "{'queued':0,'running':0}");
    assert_true(metric("model_queue_seconds_total{tenant=\"a\",model=\"endless\"}") > 0.05);
    assert_true(metric("device_seconds_total{tenant=\"a\"}") >
                metric("model_device_seconds_total{tenant=\"a\",model=\"relu\"}"));
    write_tenants("0");
    daemon_await_output(&tensord, "\"weight\" must be from");
}

#define FOR_EVER "{'steps':[" SHRINK "],'parameters':{'repeat':1000000000}}"

TEST(a_repeat_keeps_its_runs_and_a_replay_has_no_timeout) {
    start();
    Caller *repeating = begin(RUN, FOR_EVER, .headers = {"Idempotency-Key: k"});
    expect("GET /v2/optimizers/opt?wait_step=3");
    const json_int_t cancelled = cancel(0, repeating);
    assert_true(cancelled >= 3);
    assert_int_equal(number_from("GET /v2/optimizers/opt", NULL, "step"), cancelled);
    expect_answer(RUN, FOR_EVER, "409 partly_applied", .headers = {"Idempotency-Key: k"});
    const json_int_t timed_out = end(
        begin(RUN, "{'steps':[" SHRINK "],'parameters':{'repeat':1000000000,'timeout':200000}}"),
        408, "timeout");
    expect("PUT /v2/models/hasty",
           "{'steps':[" SHRINK "],'outputs':['loss'],'parameters':{'timeout':1}}");
    expect(INFER("hasty"), "{'parameters':{'timeout':100000000}}");
    api_end(SIGKILL);
    restart();
    assert_int_equal(number_from("GET /v2/optimizers/opt", NULL, "step"),
                     cancelled + timed_out + 1);
}

enum { CROWD = 24, CALLS_EACH = 25 };

typedef struct {
    pthread_t thread;
    size_t number;
    json_int_t steps;
    size_t failures;
} Member;

// Short and long calls on the same tensors, some of which give up at any stage.
static void *call_at_random(void *context) {
    static const char *const lines[] = {INFER("shrink"), INFER("train"), INFER("brief"),
                                        INFER("read")};
    Member *member = context;
    Client own = {.port = tensord.port, .token = member->number % 3 ? "a" : "b"};
    unsigned seed = (unsigned)member->number;
    for (int i = 0; i < CALLS_EACH; i++) {
        const int kind = rand_r(&seed) % 4;
        const int timeout = rand_r(&seed) % 3 ? 1 << (rand_r(&seed) % 17) : 0;
        const Request request = {lines[kind], format("{'parameters':{'timeout':%d,'priority':%d}}",
                                                     kind == 2 ? 30000 : timeout, i % 3)};
        const long status = client_send(&own, &request)->status;
        member->steps += status == 200 && kind < 2;
        member->failures += status != 200 && status != 408 && status != 503;
    }
    client_close(&own);
    return NULL;
}

TEST(in_a_crowd_exactly_the_calls_that_succeed_take_steps) {
    start();
    for (const char *tenant = "a\0b\0"; *tenant; tenant += 2) {
        furnish(tenant);
        put_products("train", 0, true);
        expect("PUT /v2/models/shrink", "{'steps':[" SHRINK "],'outputs':['loss']}");
        expect("PUT /v2/models/read", "{'steps':[" UNARY("relu", "w", "y") "],'outputs':['y']}");
    }
    Member crowd[CROWD];
    for (size_t i = 0; i < CROWD; i++) {
        crowd[i] = (Member){.number = i};
        assert_int_equal(pthread_create(&crowd[i].thread, NULL, call_at_random, &crowd[i]), 0);
    }
    json_int_t steps[2] = {0};
    for (size_t i = 0; i < CROWD; i++) {
        pthread_join(crowd[i].thread, NULL);
        steps[i % 3 == 0] += crowd[i].steps;
        assert_int_equal(crowd[i].failures, 0);
    }
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        client.token = i ? "b" : "a";
        assert_true(steps[i] > 0);
        assert_int_equal(number_from("GET /v2/optimizers/opt", NULL, "step"), steps[i]);
        expect("GET /v2/usage", NULL, "{'queued':0,'running':0,'in_flight':{'bytes':0}}");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test_alone(a_stopped_run_changes_nothing),
        api_test_alone(an_endless_program_keeps_nobody_out),
        api_test_alone(a_repeat_keeps_its_runs_and_a_replay_has_no_timeout),
        api_test_alone(in_a_crowd_exactly_the_calls_that_succeed_take_steps),
    };
    return run_api_tests(tests);
}

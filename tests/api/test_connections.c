// Listeners, and clients that stall, vanish or come in too great a number.
#include "tests/api/api.h"
#include "tests/api/wire.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#define RAW_UPLOAD "PUT /v2/tensors/w?format=raw&datatype=FP32"
#define STEP "POST /v2/optimizers/opt/step"

// More than the daemon has lanes, so that none may keep one while it waits.
enum { STALLED_CLIENTS = 100 };

static void close_all(const int *sockets, size_t count) {
    for (size_t i = 0; i < count; i++) close(sockets[i]);
}

// Sends all but the gradient's bytes.
static int start_binary_step(size_t bytes) {
    const char *json = format("{\"inputs\":[{\"name\":\"w\",\"datatype\":\"FP32\",\"shape\":[%zu],"
                              "\"parameters\":{\"binary_data_size\":%zu}}]}",
                              bytes / sizeof(float), bytes);
    const char *header = format("Inference-Header-Content-Length: %zu\r\n", strlen(json));
    const int socket = wire_start_upload(STEP, header, strlen(json) + bytes);
    wire_send(socket, json, strlen(json));
    return socket;
}

TEST(a_unix_socket_serves_the_same_tensors) {
    char folder[] = "/tmp/tensord-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    const char *path = format("%s/socket", folder);
    Daemon both;
    daemon_start(&both, format("--listen unix:%s --listen 127.0.0.1:0", path));
    daemon_await_output(&both, "listening on unix:");
    Client local = {.port = both.port, .unix_socket = path};
    Client remote = {.port = both.port};
    assert_int_equal(client_send(&local, &(Request){"PUT /v2/tensors/w", "[1.5]"})->status, 200);
    expect_binary(client_send(&remote, &(Request){"GET /v2/tensors/w?format=raw"}), &(float){1.5F},
                  4);
    client_close(&local);
    client_close(&remote);
    assert_int_equal(daemon_stop(&both), 0);
    // The daemon has removed its socket.
    assert_int_equal(rmdir(folder), 0);
}

TEST(a_request_that_is_cut_off_changes_nothing) {
    static const char half[3 << 20];
    const char *requests[][2] = {{RAW_UPLOAD, ""},
                                 {"PATCH /v2/tensors/w?offset=0", ""},
                                 {INFER("relu") "?store.y=w", RAW_INPUT "\r\n"},
                                 {STEP, NULL}};
    expect("PUT /v2/tensors/w?shape=1572864&fill=1");
    expect("PUT /v2/optimizers/opt", "{'params':['w'],'algorithm':'sgd','weight_decay':1}");
    const char *if_unchanged =
        format("If-Match: %s", reply_header(expect("HEAD /v2/tensors/w"), "ETag"));
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        const int socket = requests[i][1]
                               ? wire_start_upload(requests[i][0], requests[i][1], 2 * sizeof half)
                               : start_binary_step(2 * sizeof half);
        wire_send(socket, half, sizeof half);
        shutdown(socket, SHUT_WR);
        assert_int_not_equal(wire_status(socket), 200);
        close(socket);
    }
    const Reply *reply = expect("GET /v2/tensors/w?format=raw",
                                .headers = {if_unchanged, "Range: bytes=0-3"}, .expected = "206");
    expect_binary(reply, &(float){1}, 4);
    eventually("GET /v2", NULL, "{'memory':{'used':6291456}}");
}

TEST(stalled_uploads_hold_up_nobody) {
    put_tensor("w", "[1,1]");
    expect("PUT /v2/optimizers/opt", "{'params':['w'],'lr':0.1}");
    const char *lines[] = {RAW_UPLOAD, "PATCH /v2/tensors/w?offset=0"};
    int sockets[STALLED_CLIENTS];
    for (size_t i = 0; i < STALLED_CLIENTS; i++) {
        sockets[i] = i % 3 == 2 ? start_binary_step(8) : wire_start_upload(lines[i % 3], "", 8);
        wire_send(sockets[i], &(float){5}, 4);
    }
    expect(STEP, "{'inputs':{'w':[1,1]},'outputs':['w']}", "{'outputs':[{'data':[0.9,0.9]}]}");
    wire_send(sockets[0], &(float){6}, 4);
    assert_int_equal(wire_status(sockets[0]), 200);
    close_all(sockets, STALLED_CLIENTS);
    expect_tensor("w", "[5,6]");
}

TEST(stalled_downloads_hold_up_nobody_and_keep_their_version) {
    enum { COUNT = 8 << 20 };
    static float received[COUNT];
    expect(format("PUT /v2/tensors/w?shape=%d&fill=1", COUNT));
    expect("PUT /v2/optimizers/opt", "{'params':['w'],'algorithm':'sgd','lr':1}");
    int sockets[STALLED_CLIENTS];
    for (size_t i = 0; i < STALLED_CLIENTS; i++) {
        sockets[i] = wire_request("GET /v2/tensors/w?format=raw", "");
        assert_int_equal(wire_status(sockets[i]), 200);
    }
    expect(STEP, "{'inputs':{'w':'w'}}");
    expect_binary(
        expect("GET /v2/tensors/w?format=raw", NULL, "206", .headers = {"Range: bytes=-4"}),
        &(float){0}, 4);
    expect("DELETE /v2/optimizers/opt");
    expect("DELETE /v2/tensors/w");
    wire_receive(sockets[0], received, sizeof received);
    for (size_t i = 0; i < COUNT; i++) assert_true(received[i] == 1);
    close_all(sockets, STALLED_CLIENTS);
    eventually("GET /v2", NULL, "{'memory':{'used':0}}");
}

// Leaves the connection open.
static int connect_and_expect(const char *line, int status) {
    const int socket = wire_request(line, "");
    assert_int_equal(wire_status(socket), status);
    return socket;
}

TEST(a_thousand_connections_are_served_by_default) {
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    int sockets[1000];
    for (size_t i = 0; i < COUNT_OF(sockets); i++) sockets[i] = connect_and_expect("GET /v2", 200);
    close_all(sockets, COUNT_OF(sockets));
}

TEST(past_the_connection_limit_only_probes_are_served) {
    // The tests' own client is the fourth.
    int sockets[3];
    for (size_t i = 0; i < COUNT_OF(sockets); i++) sockets[i] = connect_and_expect("GET /v2", 200);
    // Many more than the reserve: its connections cannot be kept.
    int extra[60];
    for (size_t i = 0; i < COUNT_OF(extra); i += 3) {
        extra[i] = connect_and_expect("GET /v2/health/live", 200);
        extra[i + 1] = connect_and_expect("GET /v2/health/ready", 200);
        extra[i + 2] = connect_and_expect("GET /v2/tensors", 503);
    }
    put_tensor("w", "1");
    close_all(extra, COUNT_OF(extra));
    close_all(sockets, COUNT_OF(sockets));
    Client first = client;
    client = (Client){.port = tensord.port};
    eventually("GET /v2/tensors/w");
    client_close(&first);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(a_unix_socket_serves_the_same_tensors),
        api_test(a_request_that_is_cut_off_changes_nothing),
        api_test(stalled_uploads_hold_up_nobody),
        api_test(stalled_downloads_hold_up_nobody_and_keep_their_version),
        api_test(a_thousand_connections_are_served_by_default),
        api_test_with(past_the_connection_limit_only_probes_are_served, "--max-connections 4"),
    };
    return run_api_tests(tests);
}

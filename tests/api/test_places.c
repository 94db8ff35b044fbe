// Connections with no token, or whose client has gone, keep out neither a tenant nor a probe.
#include "tests/api/api.h"
#include "tests/api/wire.h"

#include <sys/resource.h>
#include <unistd.h>

#define TOKEN "token-of-alice"
#define BEARER "Authorization: Bearer " TOKEN "\r\n"
#define WAIT "GET /v2/optimizers/opt?wait_step=1&timeout=3600"

// More than the default limit and its reserve together.
enum { CROWD = 1400, DEFAULT_LIMIT = 1024 };

static int sockets[CROWD];

static void close_all(size_t count) {
    for (size_t i = 0; i < count; i++) close(sockets[i]);
}

static void start_with_tenant(const char *more, const char *options) {
    shell("printf '{\"tenants\":[{\"name\":\"alice\",\"token_sha256\":\"%%.64s\"%s}]}' "
          "\"$(printf " TOKEN " | sha256sum)\" >tenants",
          more);
    api_start(format("--tenants %s/tenants %s", scratch_folder, options));
    client.token = TOKEN;
}

static int status_of_newcomer(const char *line, const char *headers) {
    const int socket = wire_request(line, headers);
    const int status = wire_status(socket);
    close(socket);
    return status;
}

static void expect_newcomers_are_served(void) {
    assert_int_equal(status_of_newcomer("GET /v2/health/live", ""), 200);
    assert_int_equal(status_of_newcomer("GET /v2/health/ready", ""), 200);
    assert_int_equal(status_of_newcomer("GET /v2/tensors", BEARER), 200);
}

static int stay_silent(void) {
    return wire_connect();
}

static int stall_in_the_headers(void) {
    const int socket = wire_connect();
    wire_send(socket, "GET /v2 HTTP/1.1\r\nA", strlen("GET /v2 HTTP/1.1\r\nA"));
    return socket;
}

static int stall_in_the_body(void) {
    return wire_request("PUT /v2/tensors/t", "Content-Length: 100\r\n");
}

static int ask_and_stay(const char *line, const char *headers, int status) {
    const int socket = wire_request(line, headers);
    assert_int_equal(wire_status(socket), status);
    return socket;
}

static int give_a_wrong_token(void) {
    return ask_and_stay("GET /v2", "Authorization: Bearer wrong\r\n", 401);
}

static int fetch_the_page(void) {
    return ask_and_stay("HEAD /", "", 200);
}

TEST(strangers_give_way_to_tenants_and_probes) {
    int (*const kinds[])(void) = {stay_silent, stall_in_the_headers, stall_in_the_body,
                                  give_a_wrong_token, fetch_the_page};
    start_with_tenant("", "");
    expect("GET /v2");
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        for (size_t i = 0; i < CROWD; i++) sockets[i] = kinds[kind]();
        expect_newcomers_are_served();
        assert_false(expect("GET /v2")->reconnected);
        close_all(CROWD);
    }
}

TEST(silent_connections_give_way_where_no_token_is_needed) {
    api_start("--max-connections 4");
    for (size_t i = 0; i < CROWD; i++) sockets[i] = wire_connect();
    expect_newcomers_are_served();
    assert_int_equal(wire_status(sockets[0]), 0);
    close_all(CROWD);
}

TEST(silent_connections_give_way_on_the_metrics_address) {
    api_start("--max-connections 4 --metrics-listen 127.0.0.1:0");
    const int port = tensord.port;
    tensord.port = (int)strtol(
        daemon_await_output(&tensord, "metrics: listening on http://127.0.0.1:"), NULL, 10);
    for (size_t i = 0; i < CROWD; i++) sockets[i] = wire_connect();
    assert_int_equal(status_of_newcomer("GET /v2/health/live", ""), 200);
    assert_int_equal(status_of_newcomer("GET /metrics", ""), 200);
    close_all(CROWD);
    tensord.port = port;
}

TEST(a_connection_that_gets_401_loses_its_place) {
    static const char again[] = "HEAD /v2 HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n";
    start_with_tenant("", "--max-connections 1");
    const int socket = ask_and_stay("HEAD /v2", BEARER, 200);
    assert_int_equal(status_of_newcomer("GET /v2", BEARER), 503);
    wire_send(socket, again, strlen(again));
    assert_int_equal(wire_status(socket), 401);
    expect_newcomers_are_served();
    close(socket);
}

// With the tests' own client, they take every place.
static void fill_with_waiters_that_leave(size_t places) {
    put_tensor("w", "[1]");
    expect("PUT /v2/optimizers/opt", "{'params':['w']}");
    for (size_t i = 0; i + 1 < places; i++) {
        static const char wait[] = WAIT " HTTP/1.1\r\nHost: 127.0.0.1\r\n" BEARER "\r\n";
        sockets[i] = ask_and_stay("HEAD /v2", BEARER, 200);
        wire_send(sockets[i], wait, strlen(wait));
    }
    assert_int_equal(status_of_newcomer("GET /v2", BEARER), 503);
    close_all(places - 1);
    expect_newcomers_are_served();
    for (int attempts = 0; metric("tensord_connections") > 1;) assert_true(retry(&attempts));
}

TEST(waiters_that_have_left_free_their_places) {
    api_start("");
    fill_with_waiters_that_leave(DEFAULT_LIMIT);
}

TEST(waiters_that_have_left_free_their_tenants_share) {
    start_with_tenant(",\"max_connections\":8", "");
    fill_with_waiters_that_leave(8);
}

int main(void) {
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    const struct CMUnitTest tests[] = {
        api_test_alone(strangers_give_way_to_tenants_and_probes),
        api_test_alone(silent_connections_give_way_where_no_token_is_needed),
        api_test_alone(silent_connections_give_way_on_the_metrics_address),
        api_test_alone(a_connection_that_gets_401_loses_its_place),
        api_test_alone(waiters_that_have_left_free_their_places),
        api_test_alone(waiters_that_have_left_free_their_tenants_share),
    };
    return run_api_tests(tests);
}

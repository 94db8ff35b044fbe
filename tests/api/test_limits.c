// Past a limit, the refusal names it and reaches a client that is still sending.
#include "tests/api/api.h"
#include "tests/api/wire.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

// Sends the piece over and over until there is an answer.
static void expect_interruption(int socket, const char *piece, int pause, int status,
                                const char *message) {
    struct pollfd watched = {.fd = socket, .events = POLLIN};
    for (int sent = 0; poll(&watched, 1, pause) == 0; sent++) {
        assert_true(sent < (pause ? 300 : 1000000));
        send(socket, piece, strlen(piece), MSG_NOSIGNAL);
    }
    char body[512] = {0};
    assert_int_equal(wire_status(socket), status);
    assert_true(recv(socket, body, sizeof body - 1, 0) > 0);
    if (!strstr(body, message)) report_unmet("expected %s in %s", message, body);
    close(socket);
}

TEST(slow_headers_and_bodies_are_told_so) {
    api_start("--header-timeout 1 --body-timeout 1");
    const int headers = wire_connect();
    const int trickle = wire_start_upload("PUT /v2/tensors/t", "", 1000000);
    const int silent = wire_start_upload("PUT /v2/tensors/t", "", 1000000);
    const int mute = wire_connect();
    wire_send(headers, "GET /v2 HTTP/1.1\r\n", strlen("GET /v2 HTTP/1.1\r\n"));
    expect_interruption(trickle, " ", 100, 408, "--body-timeout");
    expect_interruption(silent, "", 100, 408, "--body-timeout");
    expect_interruption(headers, "A: b\r\n", 100, 408, "--header-timeout");
    assert_int_equal(wire_status(mute), 0);
    close(mute);
    expect("GET /v2", NULL, "{'memory':{'used':0}}");
}

TEST(a_reply_that_nobody_reads_lets_go_of_its_tensor) {
    api_start("--reply-timeout 1");
    expect("PUT /v2/tensors/t?shape=16000000&fill=1");
    const int reader = wire_request("GET /v2/tensors/t?format=raw", "");
    assert_int_equal(wire_status(reader), 200);
    expect("DELETE /v2/tensors/t");
    eventually("GET /v2", NULL, "{'memory':{'used':0}}");
    close(reader);
}

TEST(work_outlasts_the_deadlines) {
    api_start("--header-timeout 1 --body-timeout 1 --reply-timeout 1 --idle-timeout 1");
    put_tensor("w", "[1]");
    expect("PUT /v2/optimizers/opt", "{'params':['w']}");
    assert_false(expect("GET /v2/optimizers/opt?wait_step=1&timeout=1.6")->reconnected);
}

TEST(an_endless_body_is_refused_while_it_is_sent) {
    api_start("--max-json 1K");
    const int socket = wire_request("PUT /v2/tensors/t", "Transfer-Encoding: chunked\r\n");
    expect_interruption(socket, format("200\r\n%512s\r\n", ""), 0, 413, "--max-json");
}

TEST(counts_are_limited) {
    api_start("--max-tensors 2");
    put_tensor("a", "[1]");
    put_tensor("b", "[1]");
    expect("PUT /v2/tensors/c", "[1]", "507: --max-tensors");
    expect(INFER("relu"), "{'inputs':{'x':'a'},'parameters':{'store.y':'c'}}",
           "507: --max-tensors");
    put_tensor("b", "[2]");
    expect("POST /v2/tensors/b/move", "{'to':'c'}");
    Text text = {0};
    text_append_string(&text, "{'inputs':[{}");
    for (int i = 0; i < 1 << 19; i++) text_append_string(&text, ",{}");
    expect(INFER("relu"), text.data, "413 too_large: 1048576 values");
    text_free(&text);
}

TEST(logs_can_be_json) {
    api_start(format("--log-format json --state-dir %s/a\"b", scratch_folder));
    char *lines = strdup(daemon_output(&tensord));
    for (char *rest = lines; rest && *rest;) {
        const char *line = strsep(&rest, "\n");
        json_t *parsed = json_loads(line, 0, NULL);
        assert_true(json_is_string(json_object_get(parsed, "message")));
        json_decref(parsed);
    }
    free(lines);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test_alone(slow_headers_and_bodies_are_told_so),
        api_test_alone(a_reply_that_nobody_reads_lets_go_of_its_tensor),
        api_test_alone(work_outlasts_the_deadlines),
        api_test_alone(an_endless_body_is_refused_while_it_is_sent),
        api_test_alone(counts_are_limited),
        api_test_alone(logs_can_be_json),
    };
    return run_api_tests(tests);
}

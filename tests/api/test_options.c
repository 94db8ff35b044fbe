// The command line, the limits that it sets, and stopping.
#include "tests/api/api.h"
#include "tests/api/wire.h"

#include <signal.h>
#include <unistd.h>

#define RAW_UPLOAD "PUT /v2/tensors/w?format=raw&datatype=UINT8"

static void expect_exit(const char *words, bool succeeds, const char *output) {
    Daemon other;
    daemon_spawn(&other, format("TENSORD_DEVICE=cpu TENSORD_LISTEN=127.0.0.1:0 %s", words));
    const int status = daemon_wait(&other);
    if (status > 2 || (status == 0) != succeeds || !strstr(daemon_output(&other), output))
        report_unmet("tensord %s: expected \"%s\", got status %d and\n%s", words, output, status,
                     daemon_output(&other));
    close(other.output);
}

TEST(help_and_version) {
    expect_exit("--help", true, "--memory-limit");
    expect_exit("--version", true, "tensord " TENSORD_VERSION);
}

TEST(check_names_the_device_and_its_library) {
    const bool is_cuda = strcmp(test_device(), "cuda") == 0;
    expect_exit(format("--check --listen 127.0.0.1:0 --device %s", test_device()), true,
                is_cuda ? "cuBLAS    found: /" : "OpenBLAS  found: /");
}

TEST(a_socket_has_the_mode_that_is_asked_for) {
    api_start(format("--listen 127.0.0.1:0,unix:%s/socket --socket-mode 666", scratch_folder));
    assert_non_null(strstr(shell("stat -c %%a socket"), "666"));
}

TEST(bad_options_are_named) {
    static const char *const options[][2] = {
        {"--colour", "--colour"},
        {"serve", "serve"},
        {"--memory-limit", "memory-limit"},
        {"--memory-limit 1X", "1X"},
        {"--memory-limit -1", "memory-limit"},
        {"--max-body 99999999999G", "max-body"},
        {"TENSORD_MAX_JSON=lots", "lots"},
        {"--socket-mode 688", "688"},
        {"--check --listen 127.0.0.1:0 --tenants /absent", "tenants   error: --tenants"},
        {"--check --listen 127.0.0.1:0 --device cuda:99", "device    error: no usable GPU"},
        {"--check --listen 127.0.0.1:0 --model-repository /absent", "models    error:"},
        {"--check --listen 0.0.0.0:0", "--no-auth"},
        {"--device tpu", "tpu"},
        {"--device cuda:99", "no usable GPU"},
        {"--cpu-instructions mmx", "mmx"},
        {"--listen 127.0.0.1", "127.0.0.1"},
        {"--listen 127.0.0.1:65536", "65536"},
        {"--listen 0.0.0.0:0", "--no-auth"},
    };
    for (size_t i = 0; i < COUNT_OF(options); i++) expect_exit(options[i][0], false, options[i][1]);
}

TEST(a_port_is_never_shared) {
    expect_exit(format("--listen 127.0.0.1:%d", tensord.port), false, "in use");
    expect_exit(format("--check --listen 127.0.0.1:%d", tensord.port), false, "in use");
}

TEST(auto_says_what_it_chose) {
    const json_t *device = json_object_get(expect("GET /v2")->json, "device");
    assert_non_null(strstr(daemon_output(&tensord), json_string_value(device)));
    if (strcmp(test_device(), "cuda") == 0)
        assert_string_equal(json_string_value(device), "cuda:0");
}

TEST(an_option_wins_over_its_variable) {
    expect("GET /v2", NULL, "{'memory':{'limit':3145728}}");
    expect("PUT /v2/tensors/w", format("%1023d", 1));
    Text body = {0};
    text_printf(&body, "%1025d", 1);
    expect("PUT /v2/tensors/w", body.data, "413 too_large: max-json");
    expect(RAW_UPLOAD, .bytes = body.data, body.size);
    text_free(&body);
}

TEST(the_portable_build_serves_on_one_thread) {
    assert_non_null(strstr(daemon_output(&tensord), "portable"));
    expect(INFER("squared_hinge_loss"), "{'inputs':{'y_pred':-1,'y_true':1}}",
           "{'outputs':[{'data':[4]}]}");
}

TEST(a_body_over_the_limit_is_413) {
    static const char body[(64 << 10) + 1];
    expect(RAW_UPLOAD, .bytes = body, sizeof body - 1);
    expect(RAW_UPLOAD, NULL, "413 too_large: max-body", BYTES(body));
    expect(RAW_UPLOAD, NULL, "413 too_large", BYTES(body), {"Transfer-Encoding: chunked"});
    const int socket =
        wire_request(RAW_UPLOAD, "Content-Length: 1000000000000\r\nExpect: 100-continue\r\n");
    assert_int_equal(wire_status(socket), 413);
    close(socket);
}

TEST(tensors_and_results_count_against_the_memory_limit) {
    const char *six_mib = "shape=1572864&fill=1";
    expect(format("PUT /v2/tensors/a?%s", six_mib));
    eventually("GET /v2", NULL, "{'memory':{'used':6291456}}");
    expect(format("PUT /v2/tensors/b?%s", six_mib), NULL, "507 out_of_memory");
    expect(INFER("relu"), "{'inputs':{'x':'a'},'parameters':{'store.y':'b'}}", "507 out_of_memory");
    expect("PUT /v2/optimizers/opt", "{'params':['a']}", "507 out_of_memory");
    expect("DELETE /v2/tensors/a");
    eventually("GET /v2", NULL, "{'memory':{'used':0}}");
    expect(format("PUT /v2/tensors/b?%s", six_mib));
}

TEST(more_than_any_device_holds_is_507) {
    expect("PUT /v2/tensors/w?shape=70368744177664&fill=0", NULL, "507 out_of_memory");
    expect(INFER("relu"), "{'inputs':{'x':[-1,1]}}", "{'outputs':[{'data':[0,1]}]}");
}

TEST(sigterm_lets_a_request_in_flight_finish) {
    const int socket = wire_start_upload(RAW_UPLOAD, "", 4);
    daemon_signal(&tensord, SIGTERM);
    eventually("GET /v2/health/ready", NULL, "503 unavailable");
    wire_send(socket, "1234", 4);
    assert_int_equal(wire_status(socket), 200);
    assert_int_equal(daemon_wait(&tensord), 0);
    close(socket);
}

TEST(sigterm_cuts_off_a_stalled_request) {
    const int socket = wire_start_upload(RAW_UPLOAD, "", 4);
    assert_int_equal(daemon_stop(&tensord), 0);
    assert_int_not_equal(wire_status(socket), 200);
    close(socket);
}

TEST(sigterm_may_meet_what_is_not_http) {
    int sockets[200];
    for (size_t i = 0; i < COUNT_OF(sockets); i++) {
        sockets[i] = wire_request("GET /v2/health/live", "");
        assert_int_equal(wire_status(sockets[i]), 200);
    }
    // All of its threads then wake together.
    daemon_signal(&tensord, SIGSTOP);
    daemon_signal(&tensord, SIGTERM);
    for (size_t i = 0; i < COUNT_OF(sockets); i++) wire_send(sockets[i], "GET / NTTP\r\n", 12);
    daemon_signal(&tensord, SIGCONT);
    assert_int_equal(daemon_wait(&tensord), 0);
    for (size_t i = 0; i < COUNT_OF(sockets); i++) close(sockets[i]);
}

TEST(sigint_stops_it_too) {
    daemon_signal(&tensord, SIGINT);
    assert_int_equal(daemon_wait(&tensord), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test(help_and_version),
        api_test(check_names_the_device_and_its_library),
        api_test_alone(a_socket_has_the_mode_that_is_asked_for),
        api_test(bad_options_are_named),
        api_test(a_port_is_never_shared),
        api_test_with(auto_says_what_it_chose, "--device auto"),
        api_test_with(an_option_wins_over_its_variable,
                      "TENSORD_MEMORY_LIMIT=1G TENSORD_MAX_JSON=1K --memory-limit=3M"),
        api_test_with(the_portable_build_serves_on_one_thread,
                      "--device cpu --threads 1 --cpu-instructions portable"),
        api_test_with(a_body_over_the_limit_is_413, "--max-body 64K"),
        api_test_with(tensors_and_results_count_against_the_memory_limit, "--memory-limit 10M"),
        api_test_with(more_than_any_device_holds_is_507, "--memory-limit 1000000G"),
        api_test(sigterm_lets_a_request_in_flight_finish),
        api_test_with(sigterm_cuts_off_a_stalled_request, "--drain-timeout 1"),
        api_test(sigterm_may_meet_what_is_not_http),
        api_test(sigint_stops_it_too),
    };
    return run_api_tests(tests);
}

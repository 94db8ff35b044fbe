#include "tests/api/api.h"
#include "tests/api/wire.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#define ALICE "token-of-alice"
#define BOB "token-of-bob"

// A tenant's entry, with ' for ".
static const char *entry(const char *name, const char *token, const char *more) {
    return format("{'name':'%s','token_sha256':'%.64s'%s}", name,
                  shell("printf %s | sha256sum", token), more);
}

static void write_tenants(const char *first, const char *second) {
    Text text = {0};
    append_requoted(&text, format("{'tenants':[%s%s%s]}", first, *second ? "," : "", second));
    shell("printf %%s '%s' >new && mv new tenants", text.data);
    text_free(&text);
}

static void start(const char *options) {
    api_start(format("--tenants %s/tenants --state-dir %s/state %s", scratch_folder, scratch_folder,
                     options));
    client.token = ALICE;
}

static void start_two(const char *more_for_alice, const char *options) {
    write_tenants(entry("alice", ALICE, more_for_alice), entry("b\\\"o\\\\b", BOB, ""));
    start(options);
}

static void reload(const char *outcome) {
    const size_t seen = strlen(daemon_output(&tensord));
    daemon_signal(&tensord, SIGHUP);
    for (int attempts = 0; !strstr(daemon_output(&tensord) + seen, outcome);)
        assert_true(retry(&attempts));
}

static long status_of(const char *line) {
    return client_send(&client, &(Request){line})->status;
}

TEST(all_but_the_probes_and_the_page_need_a_token) {
    start_two("", "");
    for (int i = 0; i < 2; i++) {
        client.token = i ? "wrong-token" : NULL;
        for (const char *line =
                 "GET /v2\0GET /metrics\0GET /openapi.json\0POST /v2/checkpoint\0GET /nothing\0";
             *line; line += strlen(line) + 1)
            assert_int_equal(status_of(line), 401);
        expect_header(&client.reply, "WWW-Authenticate", "Bearer");
        expect("GET /v2/health/ready");
        expect("GET /");
    }
    client.token = ALICE;
    expect("GET /v2", NULL, "{'tenant':'alice'}", .headers = {"Host: any.example"});
    assert_null(strstr(daemon_output(&tensord), "token-"));
}

TEST(names_keys_and_figures_are_each_tenants_own) {
    start_two("", "--metrics-listen 127.0.0.1:0");
    expect("PUT /v2/tensors/w", "[1]", .headers = {"Idempotency-Key: k"});
    client.token = BOB;
    expect("GET /v2/tensors/w", NULL, "404");
    expect("PUT /v2/tensors/w", "[2,3]", .headers = {"Idempotency-Key: k"});
    assert_null(strstr(expect("GET /metrics")->body.data, "alice"));
    start("--metrics-listen 127.0.0.1:0");
    expect_tensor("w", "[1]");
    client_close(&client);
    client = (Client){
        .port = (int)strtol(
            daemon_await_output(&tensord, "metrics: listening on http://127.0.0.1:"), NULL, 10)};
    assert_true(metric("memory_used_bytes{tenant=\"alice\"}") == 4);
    assert_true(metric("memory_used_bytes{tenant=\"b\\\"o\\\\b\"}") == 8);
}

TEST(running_out_is_one_tenants_507) {
    start_two(",'memory_limit':'8M'", "--memory-limit 64M");
    expect("PUT /v2/tensors/w?shape=1000000&fill=1");
    expect("PUT /v2/optimizers/opt", "{'params':['w']}", "507 out_of_memory: memory_limit");
    expect(INFER("quantile_boundaries"), "{'inputs':{'x':'w'},'parameters':{'count':3}}", "507");
    const int upload = wire_start_upload("PUT /v2/tensors/u?format=raw",
                                         "Authorization: Bearer " ALICE "\r\n", 4000000);
    expect("PUT /v2/tensors/v?shape=1000000&fill=1", NULL, "507");
    close(upload);
    eventually("GET /v2", NULL, "{'memory':{'used':4000000,'limit':8388608}}");
    client.token = BOB;
    expect("PUT /v2/tensors/w?shape=10000000&fill=1");
    expect("PUT /v2/tensors/v?shape=6000000&fill=1", NULL, "507: --memory-limit");
}

TEST(sighup_changes_tokens_and_quotas_and_keeps_state) {
    start_two("", "");
    expect("PUT /v2/tensors/w?shape=1000000&fill=1");
    put_tensor("small", "[1]");
    shell("echo '{\"tenants\":[pasted-token-' >tenants");
    reload("keeping the present tenants");
    expect_tensor("small", "[1]");
    write_tenants(entry("bob", BOB, ""), "");
    reload("read 1 tenants");
    assert_int_equal(status_of("GET /v2"), 401);
    start("");
    write_tenants(entry("alice", BOB, ",'memory_limit':1000"), "");
    reload("read 1 tenants");
    start("");
    client.token = BOB;
    expect_tensor("small", "[1]");
    expect("PUT /v2/tensors/more", "[1]", "507");
    expect("DELETE /v2/tensors/small");
    expect("POST /v2/checkpoint");
}

// Kubernetes replaces a Secret by moving a link to its folder.
TEST(a_changed_file_takes_effect_by_itself) {
    write_tenants(entry("bob", BOB, ""), "");
    shell("mkdir first second && mv tenants second");
    write_tenants(entry("alice", ALICE, ""), "");
    shell("mv tenants first && ln -s first data && ln -s data/tenants tenants");
    start("");
    shell("ln -s second next && mv -T next data");
    daemon_await_output(&tensord, "read 1 tenants");
    assert_int_equal(status_of("GET /v2"), 401);
    shell("echo { >tenants");
    daemon_await_output(&tensord, "keeping the present tenants");
    assert_null(strstr(daemon_output(&tensord), "the body"));
    client.token = BOB;
    expect("GET /v2", NULL, "{'tenant':'bob'}");
}

TEST(a_bad_file_stops_the_start) {
    const char *const cases[][3] = {
        {entry("a", ALICE, ""), entry("a", BOB, ""), "its name is"},
        {entry("a", ALICE, ""), entry("b", ALICE, ""), "its token is"},
        {entry("a", ALICE, ",'shm_prefix':'/t'"), entry("b", BOB, ",'shm_prefix':'tt'"),
         "overlaps"},
        {entry("a", ALICE, ",'memory_limit':'much'"), "", "memory_limit"},
        {"{'name':'a','token_sha256':'" ALICE "'}", "", "64 hexadecimal"},
        {"{'name':'a','token_sha256':tokenofalice}", "", "not valid JSON"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Daemon daemon;
        write_tenants(cases[i][0], cases[i][1]);
        daemon_spawn(&daemon, format("--device cpu --listen 127.0.0.1:0 --tenants %s/tenants",
                                     scratch_folder));
        assert_int_equal(daemon_wait(&daemon), 1);
        assert_non_null(strstr(daemon_output(&daemon), cases[i][2]));
        assert_null(strstr(daemon_output(&daemon), "alice"));
        close(daemon.output);
    }
}

TEST(a_tenant_has_a_share_of_the_connections) {
    start_two(",'max_connections':2", "");
    int sockets[3];
    for (int i = 0; i < 3; i++) {
        sockets[i] = wire_request("GET /v2", "Authorization: Bearer " ALICE "\r\n");
        assert_int_equal(wire_status(sockets[i]), i < 2 ? 200 : 503);
    }
    client.token = BOB;
    expect("GET /v2");
    for (int i = 0; i < 3; i++) close(sockets[i]);
    client.token = ALICE;
    eventually("GET /v2");
}

TEST(shared_memory_keys_need_the_tenants_prefix) {
    const char *key = format("/tensord-test-%d", getpid());
    const int file = shm_open(key, O_RDWR | O_CREAT, 0600);
    assert_int_equal(ftruncate(file, 64), 0);
    start_two(",'shm_prefix':'/tensord-test-'", "--allow-shared-memory");
    expect("POST /v2/systemsharedmemory/region/r/register",
           format("{'key':'%s','byte_size':64}", key));
    shm_unlink(key);
    close(file);
    expect("POST /v2/systemsharedmemory/region/s/register",
           "{'key':'//tensord-other','byte_size':64}", "403");
    client.token = BOB;
    expect("GET /v2/systemsharedmemory/status", NULL, "403 forbidden: shm_prefix");
}

TEST(without_tokens_a_web_page_is_refused) {
    api_start("");
    expect("PUT /v2/tensors/w", "[1]", "403 forbidden: Origin",
           .headers = {"Origin: http://site.example"});
    expect("PUT /v2/tensors/w", "[1]", "403 forbidden: Origin", .headers = {"Origin: null"});
    expect("GET /v2/tensors", NULL, "403 forbidden: Host",
           .headers = {"Host: localhost.site.example"});
    expect("GET /v2/tensors", .headers = {"Host: localhost:1", "Origin: http://localhost:1"});
    expect("GET /v2/tensors", .headers = {"Host: [::1]:1"});
    api_start("--no-auth");
    expect("GET /v2/tensors", .headers = {"Host: service.example"});
    expect("GET /v2/tensors", NULL, "403", .headers = {"Origin: http://site.example"});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        api_test_alone(all_but_the_probes_and_the_page_need_a_token),
        api_test_alone(names_keys_and_figures_are_each_tenants_own),
        api_test_alone(running_out_is_one_tenants_507),
        api_test_alone(sighup_changes_tokens_and_quotas_and_keeps_state),
        api_test_alone(a_changed_file_takes_effect_by_itself),
        api_test_alone(a_bad_file_stops_the_start),
        api_test_alone(a_tenant_has_a_share_of_the_connections),
        api_test_alone(shared_memory_keys_need_the_tenants_prefix),
        api_test_alone(without_tokens_a_web_page_is_refused),
    };
    return run_api_tests(tests);
}

// Tests in a row that ask for the same options share one daemon, since a GPU is slow to start.
#include "tests/api/api.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

Daemon tensord;
Client client;
char scratch_folder[64];

static const char *running_options;
static unsigned unmet_count;

void report_unmet(const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    vprint_error(pattern, arguments);
    va_end(arguments);
    print_error("\n");
    unmet_count++;
}

int api_end(int signal) {
    client_close(&client);
    if (signal) daemon_signal(&tensord, signal);
    running_options = NULL;
    return daemon_wait(&tensord);
}

// A sanitizer's finding shows here, as an exit status.
void api_stop(void) {
    if (running_options && api_end(SIGTERM) != 0)
        report_unmet("tensord exited with %d:\n%s", tensord.exit_status, daemon_output(&tensord));
}

void api_start(const char *options) {
    static char own[1024];
    api_stop();
    if (tensord.output > 0) close(tensord.output);
    snprintf(own, sizeof own, "%s", options);
    daemon_start(&tensord, own);
    running_options = own;
    client = (Client){.port = tensord.port, .token = client.token};
}

const char *shell(const char *pattern, ...) {
    static char output[1 << 16];
    char command[4096];
    const int start = snprintf(command, sizeof command, "cd %s && ", scratch_folder);
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(command + start, sizeof command - (size_t)start, pattern, arguments);
    va_end(arguments);
    // NOLINTNEXTLINE(cert-env33-c, bugprone-command-processor): the test's own text
    FILE *pipe = popen(command, "r");
    assert_non_null(pipe);
    output[fread(output, 1, sizeof output - 1, pipe)] = '\0';
    if (pclose(pipe) != 0) fail_test("this failed: %s", command);
    return output;
}

int api_set_up_alone(void **state) {
    (void)state;
    api_stop();
    snprintf(scratch_folder, sizeof scratch_folder, "/tmp/tensord-test-XXXXXX");
    return mkdtemp(scratch_folder) ? 0 : -1;
}

int api_tear_down_alone(void **state) {
    api_stop();
    client.token = NULL;
    shell("rm -r %s", scratch_folder);
    return api_tear_down(state);
}

double metric(const char *sample) {
    const char *line = strstr(expect("GET /metrics")->body.data, format("\ntensord_%s", sample));
    return line ? strtod(strstr(line, "} ") + 1, NULL) : NAN;
}

json_int_t number_from(const char *line, const char *parent, const char *key) {
    const json_t *reply = expect(line)->json;
    return (json_int_t)json_number_value(
        json_object_get(parent ? json_object_get(reply, parent) : reply, key));
}

static void delete_all(const char *kind) {
    json_t *list = json_incref(json_object_get(expect(format("GET /v2/%s", kind))->json, kind));
    for (size_t i = 0; i < json_array_size(list); i++)
        expect(format("DELETE /v2/%s/%s", kind, escaped_name(json_array_get(list, i))));
    json_decref(list);
}

// In the order in which they go, since each may hold those after it.
typedef enum { STORED_PROGRAM, ADAPTER, LOADED_FILE } ModelKind;

static ModelKind kind_of(const json_t *metadata) {
    if (!json_object_get(metadata, "weights")) return STORED_PROGRAM;
    return json_object_get(metadata, "adapter") ? ADAPTER : LOADED_FILE;
}

static void delete_models(ModelKind kind) {
    json_t *list = json_incref(json_object_get(expect("GET /v2/usage")->json, "models"));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *path = format("/v2/models/%s", escaped_name(json_array_get(list, i)));
        if (kind_of(expect(format("GET %s", path))->json) == kind)
            expect(format("DELETE %s", path));
    }
    json_decref(list);
}

int api_set_up(void **options) {
    const char *wanted = *options ? *options : "";
    if (!daemon_is_running(&tensord) || !running_options || strcmp(wanted, running_options) != 0)
        api_start(wanted);
    delete_models(STORED_PROGRAM);
    delete_all("optimizers");
    delete_models(ADAPTER);
    delete_models(LOADED_FILE);
    delete_all("tensors");
    return 0;
}

int api_tear_down(void **state) {
    (void)state;
    if (!daemon_is_running(&tensord)) api_stop();
    const bool failed = unmet_count > 0;
    unmet_count = 0;
    return failed ? -1 : 0;
}

int api_run(const struct CMUnitTest *tests, size_t count) {
    curl_global_init(CURL_GLOBAL_DEFAULT);
    json_object_seed(0);
    const int failed = _cmocka_run_group_tests("api", tests, count, NULL, NULL);
    api_stop();
    curl_global_cleanup();
    return failed || unmet_count;
}

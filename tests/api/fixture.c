// Tests in a row that ask for the same options share one daemon, since a GPU is slow to start.
#include "tests/api/api.h"

#include <stdio.h>
#include <unistd.h>

Daemon tensord;
Client client;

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

// A sanitizer's finding shows here, as an exit status.
static void stop_daemon(void) {
    if (!running_options) return;
    client_close(&client);
    if (daemon_stop(&tensord) != 0)
        report_unmet("tensord exited with %d:\n%s", tensord.exit_status, daemon_output(&tensord));
    close(tensord.output);
    running_options = NULL;
}

static void delete_all(const char *kind) {
    json_t *list = json_incref(json_object_get(expect(format("GET /v2/%s", kind))->json, kind));
    for (size_t i = 0; i < json_array_size(list); i++)
        expect(format("DELETE /v2/%s/%s", kind, escaped_name(json_array_get(list, i))));
    json_decref(list);
}

static void delete_stored_programs(void) {
    static size_t built_in_count;
    json_t *list = json_incref(expect("POST /v2/repository/index")->json);
    if (built_in_count == 0) built_in_count = json_array_size(list);
    for (size_t i = built_in_count; i < json_array_size(list); i++)
        expect(format("DELETE /v2/models/%s", escaped_name(json_array_get(list, i))));
    json_decref(list);
}

int api_set_up(void **options) {
    const char *wanted = *options ? *options : "";
    if (!daemon_is_running(&tensord) || !running_options || strcmp(wanted, running_options) != 0) {
        stop_daemon();
        daemon_start(&tensord, wanted);
        running_options = wanted;
        client = (Client){.port = tensord.port};
    }
    delete_stored_programs();
    delete_all("optimizers");
    delete_all("tensors");
    return 0;
}

int api_tear_down(void **state) {
    (void)state;
    if (!daemon_is_running(&tensord)) stop_daemon();
    const bool failed = unmet_count > 0;
    unmet_count = 0;
    return failed ? -1 : 0;
}

int api_run(const struct CMUnitTest *tests, size_t count) {
    curl_global_init(CURL_GLOBAL_DEFAULT);
    json_object_seed(0);
    const int failed = _cmocka_run_group_tests("api", tests, count, NULL, NULL);
    stop_daemon();
    curl_global_cleanup();
    return failed || unmet_count;
}

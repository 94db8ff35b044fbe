// What an API test is written with. Each test gets a running daemon that holds nothing.
// An unmet expectation is printed and the test goes on, to fail at its end.
#pragma once

#include "tests/api/client.h"
#include "tests/api/daemon.h"
#include "tests/testing.h"

#include <string.h>

extern Daemon tensord;
extern Client client;

#define api_test_with(test, options)                                                               \
    cmocka_unit_test_prestate_setup_teardown(test, api_set_up, api_tear_down, options)
#define api_test(test) api_test_with(test, NULL)
// For a test that starts its own daemons, and has `scratch_folder` to itself.
#define api_test_alone(test)                                                                       \
    cmocka_unit_test_setup_teardown(test, api_set_up_alone, api_tear_down_alone)
#define run_api_tests(tests) api_run(tests, COUNT_OF(tests))

int api_set_up(void **options);
int api_tear_down(void **state);
int api_set_up_alone(void **state);
int api_tear_down_alone(void **state);
int api_run(const struct CMUnitTest *tests, size_t count);

// Starts another, after a clean stop of the one that is running.
void api_start(const char *options);
void api_stop(void);
// Ends it with a signal, or with 0 waits for it. Returns its exit status.
int api_end(int signal);

extern char scratch_folder[];
// Runs a shell command there, which must succeed. Returns what it prints.
const char *shell(const char *pattern, ...) PRINTF_LIKE(1);

// The value of a sample on /metrics, given the start of its line; NaN if there is none.
double metric(const char *sample);
// A number in the reply to a GET, by its key and perhaps its parent's.
json_int_t number_from(const char *line, const char *parent, const char *key);

void report_unmet(const char *pattern, ...) PRINTF_LIKE(1);

// Sends a Request, given as its fields. Its `expected` is one of:
//   NULL                 any reply with status 200
//   "{'step':1}"         status 200, and JSON that matches this pattern
//   "206"                that status
//   "400 bad_data: y"    a refusal with that status and code, whose message holds "y"; the code and
//                        the text are optional. It must change nothing, and keep the connection.
// Returns the reply, unless a refusal was expected.
#define expect(...) expect_reply(&(const Request){__VA_ARGS__})
const Reply *expect_reply(const Request *request);

// The same, without the check that a refusal changes nothing, which takes a request for each
// tensor.
#define expect_answer(...) check_answer(&(const Request){__VA_ARGS__})
const Reply *check_answer(const Request *request);
// The same for a reply that another client got.
void check_reply(const Request *request, const Reply *reply);

// Repeats a request, whose strings are literals, until its reply is as expected.
#define eventually(...) await_reply(&(const Request){__VA_ARGS__})
void await_reply(const Request *request);

// An object matches if the pattern's members do, and a float if it is close.
bool json_matches(const json_t *actual, const json_t *pattern);

void put_tensor(const char *name, const char *json);
// `data` is a pattern for the tensor's flat values.
void expect_tensor(const char *name, const char *data);
void expect_tensor_bytes(const char *name, const void *bytes, size_t size);
void expect_binary(const Reply *reply, const void *bytes, size_t size);
void expect_header(const Reply *reply, const char *name, const char *value);

// `size` bytes with no short period. Free them.
char *patterned_bytes(size_t size);

// The fields of a Request for a body, and for its usual headers.
#define BYTES(array) .bytes = (array), .size = sizeof(array)
#define RAW_INPUT "Inference-Header-Content-Length: 0"
#define INFER(model) "POST /v2/models/" model "/infer"

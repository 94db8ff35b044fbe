#include "tests/api/api.h"

#include <math.h>

// NOLINTNEXTLINE(misc-no-recursion): as deep as the pattern
bool json_matches(const json_t *actual, const json_t *pattern) {
    if (json_is_number(actual) && json_is_number(pattern) &&
        (json_is_real(actual) || json_is_real(pattern))) {
        const double wanted = json_number_value(pattern);
        return fabs(json_number_value(actual) - wanted) <= 1e-6 + 1e-5 * fabs(wanted);
    }
    if (!json_is_array(pattern) && !json_is_object(pattern)) return json_equal(actual, pattern);
    bool matches = actual && json_typeof(actual) == json_typeof(pattern) &&
                   json_array_size(actual) == json_array_size(pattern);
    for (size_t i = 0; i < json_array_size(pattern); i++)
        matches &= json_matches(json_array_get(actual, i), json_array_get(pattern, i));
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach((json_t *)pattern, key, member) {
        matches &= json_matches(json_object_get(actual, key), member);
    }
    return matches;
}

static bool matches_pattern(const json_t *actual, const char *pattern) {
    Text text = {0};
    append_requoted(&text, pattern);
    json_t *parsed = json_loads(text.data, 0, NULL);
    text_free(&text);
    if (!parsed) fail_test("the test's pattern is not JSON: %s", pattern);
    const bool matches = json_matches(actual, parsed);
    json_decref(parsed);
    return matches;
}

// `detail` is what follows the status: " code: text".
static bool matches_refusal(const json_t *error, const char *detail) {
    const char *code = json_string_value(json_object_get(error, "code"));
    const char *message = json_string_value(json_object_get(error, "error"));
    if (!code || !message) return false;
    const char *colon = strchrnul(detail, ':');
    if (*detail == ' ' && strcmp(code, format("%.*s", (int)(colon - detail - 1), detail + 1)) != 0)
        return false;
    char *text = format("%s", *colon ? colon + 2 : "");
    for (char *quote = text; (quote = strchr(quote, '\''));) *quote = '"';
    return strstr(message, text) != NULL;
}

static long expected_status(const Request *request) {
    const long status = request->expected ? strtol(request->expected, NULL, 10) : 0;
    return status ? status : 200;
}

static bool is_as_expected(const Request *request, const Reply *reply) {
    const char *expected = request->expected;
    if (reply->status != expected_status(request)) return false;
    if (!expected) return true;
    if (*expected == '{' || *expected == '[') return matches_pattern(reply->json, expected);
    if (reply->status < 400 || strncmp(request->line, "HEAD", 4) == 0) return true;
    return matches_refusal(reply->json, expected + strlen("400"));
}

static void report_reply(const Request *request, const Reply *reply) {
    report_unmet("%.200s %.300s %s\n  expected %.300s\n  got %ld %.*s", request->line,
                 request->json ? request->json : "", request->headers[0] ? request->headers[0] : "",
                 request->expected ? request->expected : "200", reply->status,
                 reply->json || !reply->status ? 400 : 0, reply->body.data);
}

// Every tensor's description and version, and every optimizer's. Returns whether the first of the
// requests for them found the connection closed.
static bool describe_state(Text *state) {
    const Reply *reply = client_send(&client, &(Request){"GET /v2/optimizers"});
    const bool reconnected = reply->reconnected;
    text_append_string(state, reply->body.data);
    reply = client_send(&client, &(Request){"GET /v2/tensors"});
    text_append_string(state, reply->body.data);
    json_t *tensors = json_incref(json_object_get(reply->json, "tensors"));
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const char *line =
            format("HEAD /v2/tensors/%s?format=raw", escaped_name(json_array_get(tensors, i)));
        text_append_string(state, reply_header(client_send(&client, &(Request){line}), "ETag"));
    }
    json_decref(tensors);
    return reconnected;
}

static void expect_state(const Request *refused, Text *before) {
    Text after = {0};
    // libcurl 8.14 itself hangs up if an empty body is refused before it has noticed its end.
    const bool is_empty = refused->json && !*refused->json;
    if (describe_state(&after) && !is_empty)
        report_unmet("%s: the connection was closed", refused->line);
    if (strcmp(before->data, after.data) != 0)
        report_unmet("%s changed\n  %s\nto\n  %s", refused->line, before->data, after.data);
    text_free(before);
    text_free(&after);
}

void check_reply(const Request *request, const Reply *reply) {
    if (!is_as_expected(request, reply)) report_reply(request, reply);
}

const Reply *check_answer(const Request *request) {
    const Reply *reply = client_send(&client, request);
    check_reply(request, reply);
    return reply;
}

const Reply *expect_reply(const Request *request) {
    const bool refusal = expected_status(request) >= 400;
    Text before = {0};
    if (refusal) describe_state(&before);
    const Reply *reply = check_answer(request);
    if (refusal) expect_state(request, &before);
    return refusal ? NULL : reply;
}

void await_reply(const Request *request) {
    for (int attempts = 0; retry(&attempts);)
        if (is_as_expected(request, client_send(&client, request))) return;
    report_reply(request, &client.reply);
}

void put_tensor(const char *name, const char *json) {
    expect(format("PUT /v2/tensors/%s", name), json);
}

void expect_tensor(const char *name, const char *data) {
    expect(format("GET /v2/tensors/%s", name), NULL, format("{'data':%s}", data));
}

void expect_tensor_bytes(const char *name, const void *bytes, size_t size) {
    expect_binary(expect(format("GET /v2/tensors/%s?format=raw", name)), bytes, size);
}

void expect_binary(const Reply *reply, const void *bytes, size_t size) {
    assert_int_equal(reply->binary_size, size);
    for (size_t i = 0; i < size; i++)
        if (reply->binary[i] != ((const char *)bytes)[i])
            fail_test("byte %zu of %zu differs", i, size);
}

void expect_header(const Reply *reply, const char *name, const char *value) {
    if (strcmp(reply_header(reply, name), value) != 0)
        report_unmet("expected %s: %s in\n%s", name, value, reply->headers.data);
}

char *patterned_bytes(size_t size) {
    char *bytes = malloc(size);
    if (!bytes) fail_test("out of memory");
    for (size_t i = 0; i < size; i++) bytes[i] = (char)((i * 0x9E3779B97F4A7C15U) >> 56);
    return bytes;
}

// Holds protocol/openapi.json against the route table and the error codes.
#include "daemon/http/routes.h"
#include "tests/testing.h"

#include <ctype.h>

static json_t *description;

static const json_t *member(const json_t *node, const char *path) {
    char copy[128];
    snprintf(copy, sizeof copy, "%s", path);
    for (char *rest = copy; rest;) node = json_object_get(node, strsep(&rest, "/"));
    return node;
}

static size_t count_query_keys(const json_t *operation, const char *only) {
    const json_t *parameters = json_object_get(operation, "parameters");
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(parameters); i++) {
        const json_t *parameter = json_array_get(parameters, i);
        const char *reference = json_string_value(json_object_get(parameter, "$ref"));
        if (reference) parameter = member(description, reference + strlen("#/"));
        count +=
            strcmp(json_string_value(json_object_get(parameter, "in")), "query") == 0 &&
            (!only || strcmp(json_string_value(json_object_get(parameter, "name")), only) == 0);
    }
    return count;
}

static void expect_described(const Route *route) {
    char method[16] = {0};
    for (size_t i = 0; route->method[i]; i++) method[i] = (char)tolower(route->method[i]);
    const json_t *operation =
        json_object_get(json_object_get(member(description, "paths"), route->pattern), method);
    if (!operation) fail_test("%s %s is not described", route->method, route->pattern);
    size_t keys = 0;
    for (; route->query_keys && route->query_keys[keys]; keys++)
        assert_int_equal(count_query_keys(operation, route->query_keys[keys]), 1);
    // One of Triton's routes ignores keys that it does not know, and lists none.
    if (route->query_keys) assert_int_equal(count_query_keys(operation, NULL), keys);
    assert_int_equal(json_object_get(operation, "requestBody") != NULL, route->receiver != NULL);
}

TEST(it_has_exactly_the_routes) {
    for (size_t i = 0; route_at(i)->respond; i++) expect_described(route_at(i));
    size_t described = 0;
    const char *path = NULL;
    json_t *methods = NULL;
    json_object_foreach(json_object_get(description, "paths"), path, methods) described +=
        json_object_size(methods);
    assert_int_equal(described, route_count() - 1);
}

TEST(it_has_exactly_the_error_codes_and_the_version) {
    const json_t *codes = member(description, "components/schemas/Error/properties/code/enum");
    assert_int_equal(json_array_size(codes), STATUS_COUNT - 1);
    for (size_t i = 0; i < json_array_size(codes); i++)
        assert_string_equal(json_string_value(json_array_get(codes, i)),
                            status_code((Status)(i + 1)));
    assert_string_equal(json_string_value(member(description, "info/version")), TENSORD_VERSION);
}

int main(void) {
    Exchange exchange = {0};
    get_openapi(&exchange);
    description = json_loads(reply_text(&exchange)->data, JSON_REJECT_DUPLICATES, NULL);
    body_free(&exchange.reply.body);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_has_exactly_the_routes),
        cmocka_unit_test(it_has_exactly_the_error_codes_and_the_version),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    json_decref(description);
    return failed;
}

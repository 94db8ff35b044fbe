// The requests of tests/cases/, whose answers were worked out in float64. Each is a test.
#include "tests/api/api.h"

enum { MAX_CASES = 256 };

static const json_t *current;

static const json_t *field(const char *key) {
    return json_object_get(current, key);
}

static const char *string_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static const char *dumped(const json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    const char *copy = format("%s", text);
    free(text);
    return copy;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the case's nesting
static void flatten(json_t *nested, json_t *flat) {
    if (!json_is_array(nested)) json_array_append(flat, nested);
    for (size_t i = 0; i < json_array_size(nested); i++) flatten(json_array_get(nested, i), flat);
}

// The pattern of a tensor with these values.
static json_t *tensor_pattern(const char *name, json_t *nested) {
    json_t *shape = json_array();
    for (const json_t *row = nested; json_is_array(row); row = json_array_get(row, 0))
        json_array_append_new(shape, json_integer((json_int_t)json_array_size(row)));
    json_t *data = json_array();
    flatten(nested, data);
    return json_pack("{ss so so}", "name", name, "shape", shape, "data", data);
}

TEST(op_case) {
    const char *line = format(INFER("%s"), string_at(current, "model"));
    const json_t *refused = field("refused");
    if (refused) {
        expect(line, dumped(field("request")),
               format("%s: %s", dumped(json_object_get(refused, "status")),
                      string_at(refused, "mentions")));
        return;
    }
    json_t *outputs = json_array();
    const char *name = NULL;
    json_t *values = NULL;
    json_object_foreach((json_t *)field("outputs"), name, values) {
        json_array_append_new(outputs, tensor_pattern(name, values));
    }
    expect(line, dumped(field("request")), format("{'outputs':%s}", dumped(outputs)));
    json_decref(outputs);
}

TEST(optimizer_case) {
    expect(format("PUT /v2/tensors/w?datatype=%s", string_at(current, "datatype")),
           dumped(field("start")));
    json_object_set_new((json_t *)field("settings"), "params", json_pack("[s]", "w"));
    expect("PUT /v2/optimizers/opt", dumped(field("settings")));
    const json_t *gradients = field("gradients");
    const size_t steps = json_array_size(gradients) * (size_t)json_integer_value(field("repeat"));
    for (size_t i = 0; i < steps; i++) {
        const json_t *gradient = json_array_get(gradients, i % json_array_size(gradients));
        expect("POST /v2/optimizers/opt/step", format("{'inputs':{'w':%s}}", dumped(gradient)),
               format("{'parameters':{'step':%zu,'applied':true}}", i + 1));
    }
    json_t *end = tensor_pattern("w", (json_t *)field("end"));
    expect("GET /v2/tensors/w", NULL, dumped(end));
    json_decref(end);
}

static int set_up_case(void **state) {
    current = *state;
    *state = NULL;
    return api_set_up(state);
}

static size_t add_cases(struct CMUnitTest *tests, size_t count, const json_t *cases,
                        CMUnitTestFunction run) {
    if (!json_array_size(cases) || count + json_array_size(cases) > MAX_CASES)
        fail_test("a file of cases is missing, empty or too long");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        json_t *each = json_array_get(cases, i);
        tests[count++] =
            (struct CMUnitTest){string_at(each, "title"), run, set_up_case, api_tear_down, each};
    }
    return count;
}

int main(void) {
    json_t *ops = json_load_file(format("%s/cases/ops.json", test_data_folder()), 0, NULL);
    json_t *optimizers =
        json_load_file(format("%s/cases/optimizers.json", test_data_folder()), 0, NULL);
    static struct CMUnitTest tests[MAX_CASES];
    size_t count = add_cases(tests, 0, ops, op_case);
    count = add_cases(tests, count, optimizers, optimizer_case);
    const int failed = api_run(tests, count);
    json_decref(ops);
    json_decref(optimizers);
    return failed;
}

// Triton's configuration, as text and as JSON.
#include "daemon/import/triton_config.h"
#include "protocol/text.h"
#include "tests/testing.h"

static Status read_config(const char *text, TritonConfig *config) {
    const ConfigFormat format = text[0] == '{' ? CONFIG_AS_JSON : CONFIG_AS_TEXT;
    return triton_config_read(text, strlen(text), format, (Meter){0}, config);
}

TEST(both_forms_give_the_same_settings) {
    const char *texts[] = {
        "default_model_filename: \"a\" '.onnx' # sequence_batching {\n"
        "version_policy < specific { versions: 4 versions: [2] } >,\n"
        "parameters: [{key: \"precision\" value {string_value: \"fp16\"}},\n"
        "             {key: \"keep\", value {string_value: \"5\"}}]\n"
        "parameters {key: \"batching\" value {string_value: \"false\"}}",
        "{\"defaultModelFilename\": \"a.onnx\","
        " \"version_policy\": {\"specific\": {\"versions\": [\"2\", 4]}},"
        " \"parameters\": {\"precision\": {\"string_value\": \"fp16\"},"
        " \"keep\": {\"stringValue\": \"5\"}, \"batching\": {\"string_value\": \"false\"}}}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        TritonConfig config;
        assert_ok(read_config(texts[i], &config));
        assert_string_equal(triton_file_name(&config), "a.onnx");
        assert_true(config.version == 4 && config.keep == 5 && config.refuses_batching);
        assert_int_equal(config.precision, PRECISION_FP16);
    }
}

TEST(what_is_unset_does_no_harm) {
    const char *texts[] = {
        "", "model_transaction_policy { decoupled: False } input { allow_ragged_batch: false }",
        "{\"batch_input\": [], \"cc_model_filenames\": {}, \"runtime\": \"\", "
        "\"sequence_batching\":"
        " null, \"input\": [{\"is_shape_tensor\": false, \"format\": \"FORMAT_NONE\"}]}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        TritonConfig config;
        assert_ok(read_config(texts[i], &config));
        assert_false(config.has_options);
    }
}

TEST(refusals_name_their_cause) {
    static const char *const refused[][2] = {
        {"input {reshape {shape: []}} output {reshape {}} batch_input {}",
         ": batch_input, reshape"},
        {"input [{}, {allow_ragged_batch: true}]", "allow_ragged_batch"},
        {"{\"sequenceBatching\": {}}", "sequenceBatching"},
        {"model_transaction_policy {decoupled: true}", "decoupled"},
        {"platform: \"ensemble\"", "is for \"ensemble\""},
        {"version_policy {specific {versions: 0}}", "a version is"},
        {"parameters {key: \"precision\" value {string_value: \"int8\"}}", "int8"},
        {"\nname: \"a\nb\"", "line 2: a string is never closed"},
        {"input [ {", "a brace is not closed"},
        {"input [", "a value was expected"},
        {"a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{", "nests too deeply"},
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        TritonConfig config;
        if (read_config(refused[i][0], &config) == STATUS_OK ||
            !strstr(status_message(), refused[i][1]))
            fail_test("%s: %s", refused[i][0], status_message());
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_forms_give_the_same_settings),
        cmocka_unit_test(what_is_unset_does_no_harm),
        cmocka_unit_test(refusals_name_their_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

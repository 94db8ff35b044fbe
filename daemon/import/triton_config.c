#include "daemon/import/triton_config.h"

#include "daemon/import/text_format.h"
#include "protocol/element.h"
#include "protocol/json_memory.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#define NAMES(...)                                                                                 \
    (const char *const[]) {                                                                        \
        __VA_ARGS__, NULL                                                                          \
    }

uint64_t triton_version_of(const char *name, size_t length) {
    enum { MOST_DIGITS = 15 }; // so that JSON's readers keep them all
    uint64_t version = 0;
    if (length > MOST_DIGITS || name[0] == '0') return 0;
    for (size_t i = 0; i < length; i++) {
        if (!isdigit((unsigned char)name[i])) return 0;
        version = 10 * version + (uint64_t)(name[i] - '0');
    }
    return version;
}

// In JSON, max_batch_size may also be maxBatchSize.
static bool is_spelling_of(const char *key, const char *name) {
    for (; *name; name++, key++) {
        const bool is_joined = *name == '_' && *key != '_';
        name += is_joined;
        if (*key != (is_joined ? toupper(*name) : *name)) return false;
    }
    return *key == '\0';
}

static bool is_among(const char *key, const char *const *names) {
    while (*names && !is_spelling_of(key, *names)) names++;
    return *names != NULL;
}

// A field is one value or a list of them.
static size_t value_count(const json_t *field) {
    if (json_is_array(field)) return json_array_size(field);
    return field && !json_is_null(field);
}

static json_t *value_at(json_t *field, size_t index) {
    return json_is_array(field) ? json_array_get(field, index) : field;
}

static json_t *last_value(json_t *field) {
    return value_at(field, value_count(field) - 1);
}

static json_t *field_of(json_t *message, const char *name) {
    const char *key = NULL;
    json_t *field = NULL;
    json_object_foreach(message, key, field) if (is_spelling_of(key, name)) return field;
    return NULL;
}

static const char *string_of(json_t *message, const char *name) {
    const char *string = json_string_value(last_value(field_of(message, name)));
    return string ? string : "";
}

// Triton writes out the fields that are unset too.
static bool is_set(json_t *field) {
    const json_t *value = last_value(field);
    const char *word = json_string_value(value);
    if (word) return strcasecmp(word, "false") != 0 && !is_among(word, NAMES("", "0", "f"));
    return value_count(field) > 0 && !json_is_false(value);
}

static void list_obstacles(json_t *message, const char *const *harmless, NameList *obstacles) {
    const char *key = NULL;
    json_t *field = NULL;
    json_object_foreach(message, key, field) {
        const bool is_empty_map = json_is_object(field) && json_object_size(field) == 0 &&
                                  is_spelling_of(key, "cc_model_filenames");
        if (!is_among(key, harmless) && is_set(field) && !is_empty_map &&
            !strstr(obstacles->text, key))
            name_list_add(obstacles, key);
    }
}

static Status check_results_stay(json_t *root) {
    NameList obstacles = {0};
    list_obstacles(root,
                   NAMES("name", "platform", "backend", "runtime", "version_policy",
                         "max_batch_size", "input", "output", "optimization", "dynamic_batching",
                         "instance_group", "default_model_filename", "metric_tags", "parameters",
                         "model_warmup", "model_transaction_policy", "response_cache",
                         "model_metrics"),
                   &obstacles);
    json_t *const lists[] = {field_of(root, "input"), field_of(root, "output")};
    for (size_t list = 0; list < COUNT_OF(lists); list++)
        for (size_t i = 0; i < value_count(lists[list]); i++)
            list_obstacles(
                value_at(lists[list], i),
                NAMES("name", "data_type", "dims", "format", "optional", "label_filename"),
                &obstacles);
    list_obstacles(last_value(field_of(root, "model_transaction_policy")), NAMES(""), &obstacles);
    if (obstacles.text[0])
        return fail(STATUS_UNSUPPORTED, "these are not supported, and may change the results: %s",
                    obstacles.text);
    const char *const engines[] = {string_of(root, "platform"), string_of(root, "backend")};
    for (size_t i = 0; i < COUNT_OF(engines); i++)
        if (!is_among(engines[i], NAMES("", "tensord", "onnxruntime", "onnxruntime_onnx")))
            return fail(STATUS_UNSUPPORTED,
                        "it is for \"%.64s\", and only ONNX files can be served", engines[i]);
    return STATUS_OK;
}

static Status read_version(json_t *root, TritonConfig *config) {
    json_t *policy = last_value(field_of(root, "version_policy"));
    json_t *versions = field_of(last_value(field_of(policy, "specific")), "versions");
    for (size_t i = 0; i < value_count(versions); i++) {
        const json_t *each = value_at(versions, i);
        const json_int_t version =
            json_is_string(each)
                ? (json_int_t)triton_version_of(json_string_value(each), json_string_length(each))
                : json_integer_value(each);
        if (version < 1) return fail(STATUS_BAD_DATA, "a version is a whole number from 1");
        config->version = max_size(config->version, (uint64_t)version);
    }
    return STATUS_OK;
}

// Others are the settings of Triton's back ends.
static Status read_option(const char *key, json_t *parameter, TritonConfig *config) {
    const char *value = string_of(parameter, "string_value");
    bool batches = true;
    // Our own configuration says here what was proved, and may be sent back.
    if (strcmp(key, "batching") == 0 &&
        is_among(value, NAMES("none", "equal_shapes", "unequal_lengths"))) {
        config->refuses_batching = strcmp(value, "none") == 0;
        return STATUS_OK;
    }
    if (strcmp(key, "precision") == 0) {
        TRY(precision_parse(value, &config->precision));
    } else if (strcmp(key, "batching") == 0) {
        TRY(element_parse_string(value, DATATYPE_BOOL, &batches));
        config->refuses_batching = !batches;
    } else if (strcmp(key, "keep") == 0) {
        TRY(element_parse_string(value, DATATYPE_UINT64, &config->keep));
        if (config->keep == 0) return fail(STATUS_BAD_PARAMETER, "it must be at least 1");
    } else {
        return STATUS_OK;
    }
    config->has_options = true;
    return STATUS_OK;
}

// A map is an object in JSON, and otherwise a list of keys with their values.
static Status read_options(json_t *root, TritonConfig *config) {
    json_t *parameters = field_of(root, "parameters");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(parameters, key, value)
        TRY(status_about(read_option(key, value, config), "parameter", key));
    for (size_t i = 0; i < json_array_size(parameters); i++) {
        json_t *entry = json_array_get(parameters, i);
        key = string_of(entry, "key");
        TRY(status_about(read_option(key, last_value(field_of(entry, "value")), config),
                         "parameter", key));
    }
    return STATUS_OK;
}

static Status read_config(json_t *root, TritonConfig *config) {
    if (!json_is_object(root)) return fail(STATUS_BAD_DATA, "it must be an object");
    TRY(check_results_stay(root));
    const char *file_name = string_of(root, "default_model_filename");
    if (strlen(file_name) >= sizeof config->file_name)
        return fail(STATUS_BAD_DATA, "\"default_model_filename\" is too long");
    snprintf(config->file_name, sizeof config->file_name, "%s", file_name);
    TRY(read_version(root, config));
    return read_options(root, config);
}

static Status parse(const char *text, size_t size, ConfigFormat format, Meter meter,
                    json_t **root) {
    if (size > MAX_CONFIG_BYTES)
        return fail(STATUS_BAD_DATA, "it is over the limit of %d MiB", MAX_CONFIG_BYTES >> 20);
    if (format == CONFIG_AS_TEXT) return text_format_parse(text, size, meter, root);
    json_error_t error;
    TRY(json_parse(text, size, JSON_REJECT_DUPLICATES, meter, root, &error));
    return *root ? STATUS_OK : fail(STATUS_BAD_JSON, "it is not valid JSON: %s", error.text);
}

Status triton_config_read(const char *text, size_t size, ConfigFormat format, Meter meter,
                          TritonConfig *config) {
    *config = (TritonConfig){0};
    json_t *root = NULL;
    Status status = parse(text, size, format, meter, &root);
    if (status == STATUS_OK) status = read_config(root, config);
    json_decref(root);
    if (status != STATUS_OK)
        status_prefix_message(format == CONFIG_AS_TEXT ? "config.pbtxt: " : "the config: ");
    return status;
}

#include "clients/cli/assignment.h"

#include "clients/c/json_print.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

static Status split(char *word, json_t *names) {
    char *equals = strchr(word, '=');
    if (!equals || equals == word)
        return fail(STATUS_BAD_PARAMETER, "\"%s\" is not NAME=VALUE", word);
    *equals = '\0';
    if (json_object_get(names, word))
        return fail(STATUS_BAD_PARAMETER, "\"%s\" is given twice", word);
    return json_object_set_nocheck(names, word, json_true()) == 0 ? STATUS_OK
                                                                  : fail_out_of_host_memory();
}

Status split_assignments(char **words, size_t count) {
    json_t *names = json_object();
    Status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < count; i++) status = split(words[i], names);
    json_decref(names);
    return status;
}

char *assigned_value(char *name) {
    return name + strlen(name) + 1;
}

bool is_json_text(const char *value) {
    return *value == '[' || *value == '{';
}

void append_list(Text *text, const char *list, bool quoted) {
    text_append_string(text, "[");
    for (const char *at = list;; at++) {
        char item[512];
        const size_t length = strcspn(at, ",");
        snprintf(item, sizeof item, "%.*s", (int)length, at);
        (quoted ? text_append_quoted : text_append_string)(text, item);
        at += length;
        text_append_string(text, *at ? "," : "]");
        if (!*at) return;
    }
}

Status append_settings(Text *json, char **words, size_t count, const char *name_list) {
    TRY(split_assignments(words, count));
    for (size_t i = 0; i < count; i++) {
        const char *value = assigned_value(words[i]);
        const bool has_names = strcmp(words[i], name_list) == 0;
        json_print_key(json, words[i]);
        if (is_json_text(value))
            text_append_string(json, value);
        else if (has_names || strcmp(words[i], "betas") == 0)
            append_list(json, value, has_names);
        else
            text_append_quoted(json, value);
    }
    text_append_string(json, "}");
    return text_status(json);
}

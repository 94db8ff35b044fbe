#include "clients/cli/assignment.h"

#include <stdio.h>
#include <string.h>

Status split_assignment(char **words, size_t index, char **value) {
    char *word = words[index];
    char *equals = strchr(word, '=');
    if (!equals || equals == word)
        return fail(STATUS_BAD_PARAMETER, "\"%s\" is not NAME=VALUE", word);
    *equals = '\0';
    *value = equals + 1;
    for (size_t i = 0; i < index; i++)
        if (strcmp(words[i], word) == 0)
            return fail(STATUS_BAD_PARAMETER, "\"%s\" is given twice", word);
    return STATUS_OK;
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

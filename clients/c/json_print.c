#include "clients/c/json_print.h"

static void separate(Text *text) {
    const char last = text->size > 0 ? text->data[text->size - 1] : (char)'{';
    if (last != '{' && last != '[') text_append_string(text, ",");
}

void json_print_key(Text *text, const char *key) {
    separate(text);
    text_append_quoted(text, key);
    text_append_string(text, ":");
}

// NOLINTNEXTLINE(misc-no-recursion): a document is at most MAX_JSON_DEPTH deep
void json_print_value(Text *text, const JsonDocument *document, json_t *node) {
    JsonSpan span;
    const char *key = NULL;
    json_t *member = NULL;
    if (json_document_span(document, node, &span)) {
        text_append(text, span.start, (size_t)(span.end - span.start));
    } else if (json_is_object(node)) {
        text_append_string(text, "{");
        json_object_foreach(node, key, member) {
            json_print_key(text, key);
            json_print_value(text, document, member);
        }
        text_append_string(text, "}");
    } else if (json_is_array(node)) {
        text_append_string(text, "[");
        for (size_t i = 0; i < json_array_size(node); i++) {
            separate(text);
            json_print_value(text, document, json_array_get(node, i));
        }
        text_append_string(text, "]");
    } else if (json_is_string(node)) {
        text_append_quoted(text, json_string_value(node));
    } else {
        text_append_string(text, "null");
    }
}

Status json_print_members(Text *text, JsonDocument *document, json_t *node) {
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach(node, key, member) {
        json_print_key(text, key);
        json_print_value(text, document, member);
    }
    if (!node || json_is_object(node)) return STATUS_OK;
    const json_t *list = json_document_list(document, node);
    if (!list) return fail(STATUS_BAD_REQUEST, "it must be an object or a list of objects");
    for (size_t i = 0; i < json_array_size(list); i++) {
        member = json_array_get(list, i);
        key = json_string_value(json_member(member, "name"));
        if (!key) return fail(STATUS_BAD_REQUEST, "item %zu must be an object with a name", i);
        json_print_key(text, key);
        json_print_value(text, document, member);
    }
    return STATUS_OK;
}

#include "protocol/json_document.h"

#include "protocol/element.h"
#include "protocol/json_memory.h"
#include "protocol/name.h"
#include "protocol/number_text.h"
#include "protocol/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    JsonDocument *document;
    const char *text;
    const char *end;
    JsonSpan skipped;
    Text envelope;
    size_t kept_bytes; // of the envelope, without its placeholders
    size_t span_capacity;
} Scanner;

static Status fail_at(const Scanner *scanner, const char *at, const char *cause) {
    size_t line = 1;
    const char *line_start = scanner->text;
    for (const char *each = scanner->text; each < at; each++) {
        if (*each != '\n') continue;
        line++;
        line_start = each + 1;
    }
    return fail(STATUS_BAD_JSON, "the text is not valid JSON at line %zu, column %zu: %s", line,
                (size_t)(at - line_start) + 1, cause);
}

// Past the closing quote, or at the NUL if there is none.
static const char *skip_string(const char *at) {
    for (at++; *at && *at != '"'; at++)
        if (at[0] == '\\' && at[1]) at++;
    return *at ? at + 1 : at;
}

// Past the closing bracket, or NULL if there is none.
static const char *skip_array(const char *at) {
    for (size_t depth = 0;;) {
        at += strcspn(at, "[]\"");
        if (*at == '\0') return NULL;
        if (*at == '"')
            at = skip_string(at);
        else if (*at++ == '[')
            depth++;
        else if (--depth == 0)
            return at;
    }
}

static bool starts_number(char c) {
    return (c >= '0' && c <= '9') || c == '-' || c == 'N' || c == 'I';
}

// The first element decides; what follows is checked when the data is read.
static bool starts_data_array(const char *at) {
    for (int depth = 0; *at == '[' && depth < MAX_JSON_DEPTH; depth++) at = json_skip_space(at + 1);
    if (*at != '"') return *at != '{';
    return starts_with(at, "\"NaN\"") || starts_with(at, "\"Infinity\"") ||
           starts_with(at, "\"-Infinity\"");
}

// Spaces keep an index from joining what stands beside it.
static size_t print_placeholder(char text[static MAX_NUMBER_TEXT + 2], size_t index) {
    text[0] = ' ';
    char *end = number_print_uint64(text + 1, index);
    *end++ = ' ';
    return (size_t)(end - text);
}

static Status cut_span(Scanner *scanner, JsonSpan span) {
    JsonDocument *document = scanner->document;
    if (document->span_count == scanner->span_capacity) {
        scanner->span_capacity = max_size(16, 2 * scanner->span_capacity);
        TRY(meter_charge(document->limits.meter,
                         (scanner->span_capacity - document->span_count) * sizeof span));
        JsonSpan *spans = realloc(document->spans, scanner->span_capacity * sizeof *spans);
        if (!spans) return fail_out_of_host_memory();
        document->spans = spans;
    }
    char placeholder[MAX_NUMBER_TEXT + 2];
    text_append(&scanner->envelope, placeholder,
                print_placeholder(placeholder, document->span_count));
    document->spans[document->span_count++] = span;
    return STATUS_OK;
}

static Status keep(Scanner *scanner, const char *start, const char *end) {
    const size_t limit = scanner->document->limits.bytes;
    scanner->kept_bytes += (size_t)(end - start);
    if (scanner->kept_bytes > limit)
        return fail(STATUS_TOO_LARGE,
                    "the JSON apart from its numbers is over the limit of %zu MiB", limit >> 20);
    text_append(&scanner->envelope, start, (size_t)(end - start));
    return text_status(&scanner->envelope);
}

static Status follow_depth(char next, int *depth) {
    if ((next == ']' || next == '}') && *depth > 0) --*depth;
    if (next == '[' || next == '{') ++*depth;
    if (*depth > MAX_JSON_DEPTH)
        return fail(STATUS_BAD_JSON, "the JSON nests deeper than %d levels", MAX_JSON_DEPTH);
    return STATUS_OK;
}

static const char *skip_data(const char *at) {
    return *at == '[' ? skip_array(at) : at + strcspn(at, ",:]}[{\" \t\r\n");
}

static Status scan(Scanner *scanner) {
    const char *uncopied = scanner->text;
    int depth = 0;
    const size_t most_values = scanner->document->limits.values;
    size_t values = 1;
    for (const char *at = scanner->text; at < scanner->end;) {
        const bool is_skipped = scanner->skipped.start && at == scanner->skipped.start;
        const bool array = is_skipped || (*at == '[' && starts_data_array(at));
        values += *at == ',' || *at == '{' || (*at == '[' && !array);
        if (values > most_values)
            return fail(STATUS_TOO_LARGE,
                        "the JSON has over %zu values apart from its arrays of numbers",
                        most_values);
        if (array || starts_number(*at)) {
            const char *end = is_skipped ? scanner->skipped.end : skip_data(at);
            if (!end) return fail_at(scanner, at, "this array is never closed");
            TRY(keep(scanner, uncopied, at));
            TRY(cut_span(scanner, (JsonSpan){at, end}));
            uncopied = at = end;
            continue;
        }
        TRY(follow_depth(*at, &depth));
        at = *at == '"' ? skip_string(at) : at + 1;
    }
    return keep(scanner, uncopied, scanner->end);
}

// The place in the request's text of a position in the envelope.
static const char *original_position(const Scanner *scanner, size_t position) {
    const char *at = scanner->text;
    for (size_t i = 0; i < scanner->document->span_count; i++) {
        const JsonSpan span = scanner->document->spans[i];
        char placeholder[MAX_NUMBER_TEXT + 2];
        const size_t kept = (size_t)(span.start - at);
        const size_t length = print_placeholder(placeholder, i);
        if (position < kept) break;
        if (position < kept + length) return span.start;
        position -= kept + length;
        at = span.end;
    }
    return at + min_size(position, (size_t)(scanner->end - at));
}

// What people often write where the parser stopped, or NULL.
static const char *usual_mistake(const Scanner *scanner, const char *at) {
    if (*at == '/' || *at == '#') return "JSON has no comments";
    if (*at == '`') return "remove the Markdown fence";
    if (*at == '\'') return "strings need double quotes";
    if (*at != '}' && *at != ']') return NULL;
    while (at > scanner->text && json_is_space(at[-1])) at--;
    return at > scanner->text && at[-1] == ',' ? "a trailing comma comes before this" : NULL;
}

static Status parse_envelope(Scanner *scanner) {
    json_error_t error;
    TRY(json_parse(scanner->envelope.data, scanner->envelope.size,
                   JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, scanner->document->limits.meter,
                   &scanner->document->root, &error));
    if (scanner->document->root) return STATUS_OK;
    // A number that jansson quotes is one of our placeholders.
    char *near = strstr(error.text, " near '");
    if (near && starts_number(near[strlen(" near '")])) *near = '\0';
    const size_t last_read = error.position > 0 ? (size_t)error.position - 1 : 0;
    const bool has_nul = json_error_code(&error) == json_error_null_character;
    const char *at = original_position(scanner, last_read);
    const bool is_syntax = json_error_code(&error) == json_error_invalid_syntax;
    const char *mistake = is_syntax ? usual_mistake(scanner, at) : NULL;
    if (mistake) return fail_at(scanner, at, mistake);
    return fail_at(scanner, at, has_nul ? "a string cannot hold \\u0000" : error.text);
}

// Names the files that people send by mistake.
static Status check_is_text(const char *text, size_t size) {
    const char *kind = NULL;
    if (starts_with(text, "PK\3\4"))
        kind = "a zip or .npz archive; send one array as .npy";
    else if (starts_with(text, "\x93NUMPY"))
        kind = "a .npy file";
    else if (size >= 2 && text[0] == '\x80' && text[1] >= 2 && text[1] <= 5)
        kind = "a Python pickle; send the array as .npy";
    else if (starts_with(text, "\xFF\xFE") || starts_with(text, "\xFE\xFF"))
        kind = "UTF-16 text; save it as UTF-8";
    else if (memchr(text, '\0', size))
        kind = "binary data, or text that is not UTF-8";
    return kind ? fail(STATUS_BAD_JSON, "the text is not JSON: it looks like %s", kind) : STATUS_OK;
}

Status json_document_parse(JsonDocument *document, const char *text, size_t size) {
    return json_document_parse_within(document, text, size, JSON_REQUEST_LIMITS((Meter){0}));
}

Status json_document_parse_within(JsonDocument *document, const char *text, size_t size,
                                  JsonLimits limits) {
    return json_document_parse_around(document, (JsonSpan){text, text + size}, (JsonSpan){0},
                                      limits);
}

Status json_document_parse_around(JsonDocument *document, JsonSpan whole, JsonSpan skipped,
                                  JsonLimits limits) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    const char *text = whole.start;
    const size_t size = (size_t)(whole.end - whole.start);
    *document = (JsonDocument){.limits = limits};
    if (size == 0) return fail(STATUS_BAD_JSON, "the text is empty, and JSON was expected");
    TRY(check_is_text(text, size));
    Scanner scanner = {.document = document,
                       .text = text,
                       .end = whole.end,
                       .skipped = skipped,
                       .envelope.meter = limits.meter};
    if (starts_with(text, byte_order_mark)) scanner.text += strlen(byte_order_mark);
    Status status = scan(&scanner);
    if (status == STATUS_OK) status = parse_envelope(&scanner);
    text_free(&scanner.envelope);
    return status;
}

void json_document_free(JsonDocument *document) {
    json_decref(document->root);
    json_decref(document->reparsed);
    free(document->spans);
    *document = (JsonDocument){0};
}

bool json_document_span(const JsonDocument *document, const json_t *node, JsonSpan *span) {
    if (json_is_boolean(node)) {
        const char *word = json_is_true(node) ? "true" : "false";
        *span = (JsonSpan){word, word + strlen(word)};
        return true;
    }
    if (!json_is_integer(node)) return false;
    *span = document->spans[json_integer_value(node)];
    return true;
}

// Its text has not been counted against the limit on values, so no other tree is built of it.
static bool holds_only_strings(JsonSpan list) {
    const char *at = json_skip_space(list.start + 1);
    while (*at == '"' || *at == ',') at = json_skip_space(*at == '"' ? skip_string(at) : at + 1);
    return at == list.end - 1;
}

// The scanner takes [] and a list that begins with the name "NaN" for data.
json_t *json_document_list(JsonDocument *document, json_t *node) {
    JsonSpan span;
    if (!json_document_span(document, node, &span)) return json_is_array(node) ? node : NULL;
    const size_t size = (size_t)(span.end - span.start);
    if (*span.start != '[' || size > document->limits.bytes || !holds_only_strings(span))
        return NULL;
    if (!document->reparsed) document->reparsed = json_array();
    json_t *list = NULL;
    json_parse(span.start, size, 0, document->limits.meter, &list, NULL);
    return json_array_append_new(document->reparsed, list) == 0 ? list : NULL;
}

Status json_document_scalar(const JsonDocument *document, const json_t *node, Datatype datatype,
                            void *value) {
    if (json_is_string(node)) return element_parse_string(json_string_value(node), datatype, value);
    JsonSpan span;
    if (!json_document_span(document, node, &span) || *span.start == '[')
        return fail(STATUS_BAD_DATA, "one %s value was expected", datatype_name(datatype));
    if (element_parse(span.start, span.end, datatype, value) == span.end) return STATUS_OK;
    return element_refuse(span.start, span.end, datatype);
}

Status json_check_unquoted(const json_t *node) {
    while (json_is_array(node)) node = json_array_get(node, 0);
    if (!json_is_string(node)) return STATUS_OK;
    return fail(STATUS_BAD_DATA, "numbers were expected, and \"%.64s\" is a string",
                json_string_value(node));
}

Status json_document_numbers(const JsonDocument *document, const json_t *node, Datatype datatype,
                             void *values, size_t capacity, size_t *count) {
    JsonSpan span = {0};
    Shape shape = {0};
    TRY(json_check_unquoted(node));
    if (json_document_span(document, node, &span)) TRY(json_array_measure(span, &shape));
    if (shape.rank != 1 || shape.dims[0] > capacity)
        return fail(STATUS_BAD_DATA, "a list of at most %zu numbers was expected", capacity);
    *count = shape.dims[0];
    char *cursor = values;
    return json_array_read(span, datatype, *count, sink_to_memory(&cursor));
}

Status json_check_keys(json_t *object, const char *kind, const char *const *known) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(object, key, value) {
        const char *const *match = known;
        while (*match && strcmp(*match, key) != 0) match++;
        if (*match) continue;
        NameList list = {0};
        for (match = known; *match; match++) name_list_add(&list, *match);
        return fail_unknown(STATUS_BAD_PARAMETER, kind, key, &list);
    }
    return STATUS_OK;
}

JsonSpan json_find_member(const char *text, const char *key) {
    int depth = 0;
    for (const char *at = text; at && *(at += strcspn(at, "{}[\""));) {
        if (depth == 1 && starts_with(at, key)) {
            const char *colon = json_skip_space(at + strlen(key));
            const char *start = *colon == ':' ? json_skip_space(colon + 1) : colon;
            const char *end = *colon == ':' && *start == '[' ? skip_array(start) : NULL;
            if (end) return (JsonSpan){start, end};
        }
        depth += (*at == '{') - (*at == '}');
        if (depth > MAX_JSON_DEPTH || depth < 0) break;
        if (*at == '[')
            at = skip_array(at);
        else
            at = *at == '"' ? skip_string(at) : at + 1;
    }
    return (JsonSpan){0};
}

Status json_string_pairs(json_t *object, const char ***pairs) {
    if (!json_is_object(object)) return fail(STATUS_BAD_DATA, "it must be an object of strings");
    const char **next = *pairs =
        (const char **)calloc(2 * json_object_size(object) + 1, sizeof *next);
    if (!next) return fail_out_of_host_memory();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(object, key, value) {
        if (!json_is_string(value))
            return fail(STATUS_BAD_DATA, "the value of \"%.255s\" must be a string", key);
        *next++ = key;
        *next++ = json_string_value(value);
    }
    return STATUS_OK;
}

json_t *json_member(const json_t *object, const char *key) {
    json_t *member = json_object_get(object, key);
    return json_is_null(member) ? NULL : member;
}

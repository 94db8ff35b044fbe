#include "daemon/import/text_format.h"

#include "protocol/text.h"

#include <ctype.h>

// The last is more than a field's key, list and value take, apart from their text.
enum { MAX_DEPTH = 32, BYTES_PER_VALUE = 512 };

typedef struct {
    const char *text;
    const char *at;
    Meter meter;
} Parser;

static Status fail_at(const Parser *parser, const char *cause) {
    size_t line = 1;
    for (const char *each = parser->text; each < parser->at; each++) line += *each == '\n';
    return fail(STATUS_BAD_DATA, "line %zu: %s", line, cause);
}

// The next character that is neither space nor a comment.
static char peek(Parser *parser) {
    for (;;) {
        parser->at += strspn(parser->at, " \t\r\n");
        if (*parser->at != '#') return *parser->at;
        parser->at += strcspn(parser->at, "\n");
    }
}

static bool take(Parser *parser, char wanted) {
    if (peek(parser) != wanted) return false;
    parser->at++;
    return true;
}

static size_t word_length(const char *text) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("_.+-", text[length])))
        length++;
    return length;
}

static bool is_quote(char character) {
    return character == '"' || character == '\'';
}

static Status read_scalar(Parser *parser, Text *scalar) {
    const size_t length = word_length(parser->at);
    if (length == 0 && !is_quote(*parser->at)) return fail_at(parser, "a value was expected");
    text_append(scalar, parser->at, length);
    parser->at += length;
    // Strings that follow each other are one.
    while (length == 0 && is_quote(peek(parser))) {
        const char *end = parser->at + 1;
        while (*end && *end != '\n' && *end != *parser->at) end += end[0] == '\\' && end[1] ? 2 : 1;
        if (*end != *parser->at) return fail_at(parser, "a string is never closed");
        text_append(scalar, parser->at + 1, (size_t)(end - parser->at - 1));
        parser->at = end + 1;
    }
    return text_status(scalar);
}

static Status append(json_t *values, json_t *value) {
    return json_array_append_new(values, value) == 0 ? STATUS_OK : fail_out_of_host_memory();
}

static Status parse_fields(Parser *parser, json_t *message, char closing, int depth);

// NOLINTBEGIN(misc-no-recursion): within MAX_DEPTH
static Status parse_value(Parser *parser, json_t *values, int depth) {
    TRY(meter_charge(parser->meter, BYTES_PER_VALUE));
    const bool has_braces = take(parser, '{');
    if (has_braces || take(parser, '<')) {
        if (depth == MAX_DEPTH) return fail_at(parser, "it nests too deeply");
        json_t *message = json_object();
        TRY(append(values, message));
        return parse_fields(parser, message, has_braces ? '}' : '>', depth + 1);
    }
    Text scalar = {.meter = parser->meter};
    Status status = read_scalar(parser, &scalar);
    if (status == STATUS_OK)
        status = append(values, json_stringn_nocheck(scalar.data, scalar.size));
    text_free(&scalar);
    return status;
}

static Status parse_field(Parser *parser, json_t *message, int depth) {
    const size_t length = word_length(parser->at);
    if (length == 0)
        return fail_at(parser,
                       *parser->at ? "a field's name was expected" : "a brace is not closed");
    TRY(meter_charge(parser->meter, BYTES_PER_VALUE + length));
    json_t *values = json_object_getn(message, parser->at, length);
    if (!values) {
        values = json_array();
        if (json_object_setn_new(message, parser->at, length, values) != 0)
            return fail_out_of_host_memory();
    }
    parser->at += length;
    take(parser, ':');
    if (!take(parser, '[')) return parse_value(parser, values, depth);
    while (!take(parser, ']')) {
        TRY(parse_value(parser, values, depth));
        take(parser, ',');
    }
    return STATUS_OK;
}

static Status parse_fields(Parser *parser, json_t *message, char closing, int depth) {
    while (!take(parser, closing)) {
        TRY(parse_field(parser, message, depth));
        if (!take(parser, ',')) take(parser, ';');
    }
    return STATUS_OK;
}
// NOLINTEND(misc-no-recursion)

Status text_format_parse(const char *text, size_t size, Meter meter, json_t **root) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    *root = json_object();
    if (!*root) return fail_out_of_host_memory();
    if (strlen(text) != size) return fail(STATUS_BAD_DATA, "it is not UTF-8 text");
    if (starts_with(text, byte_order_mark)) text += strlen(byte_order_mark);
    return parse_fields(&(Parser){text, text, meter}, *root, '\0', 0);
}

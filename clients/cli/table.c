#include "clients/cli/table.h"

#include "protocol/element.h"
#include "protocol/name.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_COLUMNS = 12 };

// A request's id may hold anything, and must neither forge a row nor command the terminal.
static void append_string(Text *text, const char *string) {
    const char *at = string;
    while (*at && utf8_character_length(at) > 0 && !utf8_is_control(at))
        at += utf8_character_length(at);
    if (*at)
        text_append_quoted(text, string);
    else
        text_append_string(text, string);
}

void table_add(Table *table, const char *format, ...) {
    char cell[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cell, sizeof cell, format, arguments);
    va_end(arguments);
    text_printf(&table->cells, "%s\t", cell);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the reply
static void append_value(Text *text, const json_t *value) {
    const bool is_bracketed = json_is_array(value) && !json_is_string(json_array_get(value, 0));
    if (is_bracketed) text_append_string(text, "[");
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (i > 0) text_append_string(text, ",");
        append_value(text, json_array_get(value, i));
    }
    if (is_bracketed) text_append_string(text, "]");
    if (json_is_string(value)) append_string(text, json_string_value(value));
    if (json_is_boolean(value)) text_append_string(text, json_is_true(value) ? "true" : "false");
    if (json_is_integer(value)) text_printf(text, "%lld", json_integer_value(value));
    if (json_is_real(value))
        elements_print(text, DATATYPE_FP64, &(double){json_real_value(value)}, 1);
}

void table_add_json(Table *table, const json_t *value) {
    append_value(&table->cells, value);
    text_append_string(&table->cells, "\t");
}

void table_end_row(Table *table) {
    text_append_string(&table->cells, "\n");
}

static size_t characters(const char *cell, size_t bytes) {
    size_t count = 0;
    for (size_t i = 0; i < bytes; i++) count += (cell[i] & 0xC0) != 0x80;
    return count;
}

// Measures the columns, or with `prints` prints them.
static void walk(const char *at, size_t widths[MAX_COLUMNS], bool prints) {
    for (size_t column = 0; at && *at; at++) {
        const size_t bytes = strcspn(at, "\t\n");
        const size_t width = characters(at, bytes);
        const bool ends_row = at[bytes] == '\n';
        widths[column] = max_size(widths[column], width);
        const size_t padding = ends_row || at[bytes + 1] == '\n' ? 0 : widths[column] - width + 2;
        if (prints) printf("%.*s%*s%s", (int)bytes, at, (int)padding, "", ends_row ? "\n" : "");
        column = ends_row ? 0 : min_size(column + 1, MAX_COLUMNS - 1);
        at += bytes;
    }
}

void table_print(Table *table) {
    size_t widths[MAX_COLUMNS] = {0};
    if (!table->cells.failed) {
        walk(table->cells.data, widths, false);
        walk(table->cells.data, widths, true);
    }
    text_free(&table->cells);
}

void print_members(const json_t *list, const char *const *keys) {
    Table table = {0};
    for (const char *const *key = keys; *key; key++) {
        for (const char *at = *key; *at; at++) text_printf(&table.cells, "%c", toupper(*at));
        table_add(&table, "%s", "");
    }
    table_end_row(&table);
    for (size_t i = 0; i < json_array_size(list); i++) {
        for (const char *const *key = keys; *key; key++) {
            const json_t *value = json_object_get(json_array_get(list, i), *key);
            if (strcmp(*key, "bytes") == 0)
                table_add(&table, "%s", size_text((size_t)json_integer_value(value)).text);
            else
                table_add_json(&table, value);
        }
        table_end_row(&table);
    }
    table_print(&table);
}

SizeText size_text(size_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++) amount /= 1024;
    SizeText size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0, amount, units[unit]);
    return size;
}

void print_section(const json_t *owner, const char *key, const char *const *columns) {
    if (json_array_size(json_object_get(owner, key)) == 0) return;
    printf("\n%s:\n", key);
    print_members(json_object_get(owner, key), columns);
}

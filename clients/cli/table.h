// Columns for people.
#pragma once

#include "protocol/text.h"

#include <jansson.h>

// Zero is an empty one. Cells end in a tab and rows in a newline, which no name can hold.
typedef struct {
    Text cells;
} Table;

void table_add(Table *table, const char *format, ...) PRINTF_LIKE(2);
// A string as it is unless it has a control character, a list of strings with commas, and anything
// else as JSON.
void table_add_json(Table *table, const json_t *value);
void table_end_row(Table *table);
// Frees it too.
void table_print(Table *table);

// Prints a row for each object of the list, with these members, under their names.
void print_members(const json_t *list, const char *const *keys);
// The same for the list that is a member of `owner`, under its key. Nothing if it is empty.
void print_section(const json_t *owner, const char *key, const char *const *columns);

typedef struct {
    char text[24];
} SizeText;

SizeText size_text(size_t bytes);

static inline const char *string_at(const json_t *object, const char *key) {
    const char *string = json_string_value(json_object_get(object, key));
    return string ? string : "";
}

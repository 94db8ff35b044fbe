// Writes parts of a JsonDocument out again, with every number as it was spelled.
#pragma once

#include "protocol/json_document.h"
#include "protocol/text.h"

// Appends `"key":`, after a comma unless it is the first of its object.
void json_print_key(Text *text, const char *key);

void json_print_value(Text *text, const JsonDocument *document, json_t *node);

// Appends an object's members, or a list's objects under their names, to an open object.
Status json_print_members(Text *text, JsonDocument *document, json_t *node);

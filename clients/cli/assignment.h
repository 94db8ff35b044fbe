// Words of the form NAME=VALUE.
#pragma once

#include "protocol/text.h"

// Cuts each word in two, so that it is its name. The names must differ.
Status split_assignments(char **words, size_t count);
// The value of a word that has been cut.
char *assigned_value(char *name);

bool is_json_text(const char *value);

// Cuts the words, and appends them as the last members of a JSON object, with its end. The value of
// `name_list` may be names with commas between them, and that of "betas" numbers.
Status append_settings(Text *json, char **words, size_t count, const char *name_list);

// "a,b" as a JSON array, of strings or as it is written.
void append_list(Text *text, const char *list, bool quoted);
